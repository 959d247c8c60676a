"""Batches, and one ordered pass over any kind of data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.uint64 import Words, placed
from iwae.data.classes import class_numbers
from iwae.data.inputs import model_input
from iwae.data.schema import Schema
from iwae.data.splits import Split

VALUES_IN_A_BATCH = 2**21


@dataclass(frozen=True)
class Batch:
    x: Tensor
    examples: NDArray[np.int64]  # the numbers that key these examples' noise
    condition: Tensor | None = None
    draws: dict[str, Tensor] = field(default_factory=dict)  # a training step's random numbers, with a row for each
    on_device: Tensor | None = None  # `examples`, once the batch has left the CPU

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> "Batch":
        condition, on_device = (None if part is None else part[rows] for part in (self.condition, self.on_device))
        draws = {name: values[rows] for name, values in self.draws.items()}
        return Batch(self.x[rows], self.examples[rows], condition, draws, on_device)

    @property
    def inputs(self) -> dict[str, Tensor]:
        """The tensors that a training step takes, by name."""
        return {"x": self.x, **self.draws} | ({} if self.condition is None else {"condition": self.condition})

    @property
    def addresses(self) -> Words:
        """`examples`, for draws that are made where the batch is."""
        return self.examples if self.on_device is None else self.on_device

    def to(self, like: Tensor) -> "Batch":
        """Returns the batch on the device of `like`, in its float type. Whole-number conditions stay whole."""
        on_device = None if like.is_cpu else placed(self.addresses, like.device)
        return Batch(self.x.to(like), self.examples, moved(self.condition, like), self.draws, on_device)

    @classmethod
    def from_items(cls, collated: Any, first_example: int, conditional: bool) -> "Batch":
        """An unconditional model ignores what follows x in an item, such as a label."""
        x, *rest = collated if isinstance(collated, tuple | list) else (collated,)
        if not isinstance(x, Tensor) or (conditional and not (rest and isinstance(rest[0], Tensor))):
            expected = (
                "a pair of tensors (x, condition)" if conditional else "a tensor x, or a tuple that starts with x"
            )
            raise IwaeError(f"Each item of the data set should be {expected}.")
        return cls(x if x.ndim > 1 else x[:, None], first_example + np.arange(len(x)), rest[0] if conditional else None)

    def read_as(self, schema: Schema, pixel_key: int) -> "Batch":
        """A data set's items, in the layout and binarisation of data that were loaded into memory."""
        if schema.features is None:
            return self
        condition = class_numbers(self.condition, schema) if schema.classes else self.condition
        return replace(self, x=model_input(self.x, schema).draw(pixel_key, self.examples), condition=condition)


def moved(condition: Tensor | None, like: Tensor) -> Tensor | None:
    if condition is None:
        return None
    return condition.to(like) if condition.is_floating_point() else condition.to(like.device)


def ordered_batches(source: Any, schema: Schema, size: int, seed: int, conditional: bool = False) -> Iterator[Batch]:
    """Yields one pass over the examples, at most `size` at a time. A `DataLoader` keeps its own batches."""
    source = model_input(source, schema)
    if isinstance(source, Split):
        size = min(size, max(1, VALUES_IN_A_BATCH // source.values[0].numel()))
        parts = (source[start : start + size] for start in range(0, len(source), size))
        return (Batch(part.observed(seed), part.rows, classes_of(part, schema)) for part in parts)
    batches = loader_batches(source if isinstance(source, DataLoader) else DataLoader(source, size), conditional)
    return (batch.read_as(schema, streams.stream(seed, "evaluation pixels")) for batch in batches)


def classes_of(split: Split, schema: Schema) -> Tensor | None:
    return class_numbers(split.labels, schema) if schema.classes else None


def loader_batches(loader: DataLoader, conditional: bool) -> Iterator[Batch]:
    seen = 0
    for collated in loader:
        batch = Batch.from_items(collated, seen, conditional)
        seen += len(batch)
        yield batch


def count_examples(source: Any) -> int | None:
    source = source.dataset if isinstance(source, DataLoader) else source
    return len(source) if hasattr(source, "__len__") else None
