"""Data sets: splits held in memory, or any PyTorch `Dataset` or `DataLoader`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.words import Words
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
        return replace(self, values=self.values[index], rows=self.rows[index], labels=labels, ids=ids)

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


class Data:
    """A training split, and optional validation and test splits.

    `load_dataset` gives splits in memory. Build one yourself from PyTorch `Dataset`s or `DataLoader`s whose items are
    `x`, or `(x, condition)` for a conditional model. `likelihood` is a name or a subclass of `iwae.Likelihood`; by
    default that of the training split, or `bernoulli`.
    """

    def __init__(self, train: Any, validation: Any = None, test: Any = None, *, likelihood: Any = None) -> None:
        self.own_likelihood = None if likelihood is None or isinstance(likelihood, str) else likelihood
        name, splits = likelihood_name(likelihood), [train, validation, test]
        if isinstance(train, Split) and name not in (None, train.schema.likelihood):
            from iwae.data.readers.matching import with_likelihood  # prepared data never get here

            splits = [with_likelihood(split, str(name)) if isinstance(split, Split) else split for split in splits]
        self.train, self.validation, self.test = splits
        self.schema = self.train.schema if isinstance(train, Split) else Schema(likelihood=name or "bernoulli")

    @property
    def description(self) -> Schema:
        return self.schema

    def splits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name) is not None}

    def first(self, sizes: Sequence[int] | None) -> "Data":
        """At most so many training, validation and test examples."""
        splits = zip((self.train, self.validation, self.test), sizes or (None, None, None), strict=True)
        return Data(*(split and split[:size] for split, size in splits), likelihood=self.own_likelihood)

    def __repr__(self) -> str:
        sizes = (f"{name}={len(part) if hasattr(part, '__len__') else '?'}" for name, part in self.splits().items())
        return f"Data({self.schema.name!r}, {', '.join(sizes)}, likelihood={self.schema.likelihood!r})"


def likelihood_name(likelihood: Any) -> str | None:
    """The built-in likelihood as for which data are prepared. A user's own class says which."""
    if likelihood is None or isinstance(likelihood, str):
        return likelihood
    if not hasattr(likelihood, "takes"):
        raise IwaeError(f"likelihood is {likelihood!r}: it should be a name, or a subclass of iwae.Likelihood.")
    return likelihood.takes
