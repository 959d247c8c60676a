"""Data sets: splits held in memory, or any PyTorch `Dataset` or `DataLoader`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from iwae.core import streams

SPLITS = ("train", "validation", "test")
Binarisation = Literal["dynamic", "fixed", "none"]


@dataclass(frozen=True)
class Description:
    """What the examples are. A model keeps the description of its training data."""

    name: str = "own data"
    likelihood: str = "bernoulli"
    binarisation: Binarisation = "none"
    features: int | None = None
    image_shape: tuple[int, int, int] | None = None  # channels, height, width
    columns: tuple[str, ...] | None = None
    builtin: bool = False  # a user's file may have a built-in set's name
    reading: str = "{}"  # JSON: the options that a user's source was read with, so that its splits can be made again
    train_hash: str | None = None  # which tells that source from another file of the same name

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Description":
        fields: dict[str, Any] = {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}
        return cls(**fields)


@dataclass(frozen=True, eq=False)
class Split:
    """Examples in memory. Slicing gives a smaller split whose examples keep their random draws."""

    values: Tensor = field(repr=False)  # [examples, features], uint8 or float; NaN marks a missing cell
    description: Description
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
        return self.description.binarisation == "dynamic"

    @property
    def full_scale(self) -> float:
        """The stored value of a pixel that is always on."""
        return 255.0 if self.dynamic and self.values.dtype == torch.uint8 else 1.0

    def content_hash(self) -> str:
        return hashlib.sha256(self.values.contiguous().view(torch.uint8).numpy().data).hexdigest()

    def observed(self, seed: int = 0) -> Tensor:
        """The float tensor that an evaluation with this seed scores."""
        return self.draw(streams.stream(seed, "evaluation pixels"), self.rows)

    def draw(self, key: int, examples: NDArray[np.int64], index: Any = slice(None)) -> Tensor:
        """`values[index]` as floats. Under dynamic binarisation each pixel is `uniform < intensity`."""
        values = self.values[index]
        if not self.dynamic:
            return values if values.is_floating_point() else values.float()
        uniform = streams.uniform(streams.children(key, examples), np.arange(values.shape[1]))
        bits = (uniform.mul_(self.full_scale) < values).float()
        return bits.masked_fill_(values.isnan(), torch.nan) if values.is_floating_point() else bits


class Data:
    """A training split, and optional validation and test splits.

    `load_dataset` gives splits in memory. Build one yourself from PyTorch `Dataset`s or `DataLoader`s whose items are
    `x`, or `(x, condition)` for a conditional model.
    """

    def __init__(self, train: Any, validation: Any = None, test: Any = None, *, likelihood: str = "bernoulli") -> None:
        self.train, self.validation, self.test = train, validation, test
        self.description = train.description if isinstance(train, Split) else Description(likelihood=likelihood)

    def splits(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SPLITS if getattr(self, name) is not None}

    def first(self, sizes: Sequence[int] | None) -> "Data":
        """At most so many training, validation and test examples."""
        splits = zip((self.train, self.validation, self.test), sizes or (None, None, None), strict=True)
        return Data(*(split and split[:size] for split, size in splits))

    def __repr__(self) -> str:
        sizes = (f"{name}={len(part) if hasattr(part, '__len__') else '?'}" for name, part in self.splits().items())
        return f"Data({self.description.name!r}, {', '.join(sizes)}, likelihood={self.description.likelihood!r})"
