"""`Split`: examples that are held in a tensor, which for large data is mapped from the disk."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from iwae.base import large_arrays, streams
from iwae.base.uint64 import Words
from iwae.data.schema import Schema

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """Examples in memory. Slicing gives a smaller split whose examples keep their random draws."""

    values: Tensor = field(repr=False)  # [examples, features], uint8 or float; NaN marks a missing cell
    schema: Schema
    rows: NDArray[np.int64] = field(repr=False)  # each example's position in its source
    labels: NDArray[Any] | None = field(default=None, repr=False)
    ids: NDArray[Any] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    def __getitem__(self, index: Any) -> "Split":
        if isinstance(index, int | np.integer):
            index = [index]
        if not isinstance(index, slice):
            index = np.asarray(index)
        labels, ids = (None if column is None else column[index] for column in (self.labels, self.ids))
        if isinstance(index, slice) or not large_arrays.is_large(self.values.nbytes):
            values = self.values[index]
        else:
            values = torch.from_numpy(large_arrays.rows_of(self.values.numpy(), np.arange(len(self))[index]))
        return replace(self, values=values, rows=self.rows[index], labels=labels, ids=ids)

    def subset(self, count: int | None, seed: int = 0) -> "Split":
        """Returns `count` random examples in their own order, or all for None. A larger count keeps the smaller's."""
        if count is None or count >= len(self):
            return self
        return self[np.sort(streams.permutation(streams.stream(seed, "subset"), len(self))[:count])]

    @property
    def dynamic(self) -> bool:
        return self.schema.binarisation == "dynamic"

    @property
    def full_scale(self) -> float:
        """The stored value of a pixel that is always on."""
        return 255.0 if self.dynamic and self.values.dtype == torch.uint8 else 1.0

    def content_hash(self) -> str:
        return hashlib.sha256(self.values.contiguous().view(torch.uint8).numpy().data).hexdigest()

    def observed(self, seed: int = 0) -> Tensor:
        """The float tensor that an evaluation with this seed scores."""
        return self.draw(streams.stream(seed, "evaluation pixels"), self.rows)

    def draw(self, key: int, examples: Words, index: Any = slice(None)) -> Tensor:
        """`values[index]` as floats. Under dynamic binarisation each pixel is `uniform < intensity`."""
        values = self.values[index]
        if not self.dynamic:
            return values if values.is_floating_point() else values.float()
        uniform = streams.uniform(streams.children(key, examples), range(values.shape[1]))
        bits = (uniform.mul_(self.full_scale) < values).float()
        return bits.masked_fill_(values.isnan(), torch.nan) if values.is_floating_point() else bits
