"""Batches, and one ordered pass over any kind of data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from iwae.core.data import Data, Description, Split
from iwae.core.errors import IwaeError

if TYPE_CHECKING:
    from iwae.core.model import Model


@dataclass(frozen=True)
class Batch:
    x: Tensor
    examples: NDArray[np.int64]  # the numbers that key these examples' noise
    condition: Tensor | None = None
    noise: list[Tensor] | None = None  # for each layer, where it was drawn in advance

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> "Batch":
        condition = None if self.condition is None else self.condition[rows]
        return Batch(self.x[rows], self.examples[rows], condition, self.noise and [layer[rows] for layer in self.noise])

    def to(self, like: Tensor) -> "Batch":
        """On the device of `like`, and of its float type. Whole-number conditions stay whole."""
        condition = self.condition
        if condition is not None:
            condition = condition.to(like) if condition.is_floating_point() else condition.to(like.device)
        return Batch(self.x.to(like), self.examples, condition, self.noise)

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


def as_source(x: Any, description: Description) -> Any:
    """A split, `Dataset` or `DataLoader` that fits the data a model was built for. Arrays become a split."""
    if x is None or isinstance(x, Data):
        raise IwaeError("Pass one split that exists, such as data.test or data.train.")
    if isinstance(x, Dataset | DataLoader):
        return x
    if not isinstance(x, Split):
        x = _split_of_array(x, description)
    if len(x) == 0:
        raise IwaeError("There are no examples. Pass a split or a tensor with at least one.")
    _check_fits(x.description, description)
    return x


def ordered_batches(model: "Model", source: Any, size: int, seed: int) -> Iterator[Batch]:
    """One pass in order, on the model's device, with every value checked against the likelihood's support."""
    source = as_source(source, model.description)
    if isinstance(source, Split):
        parts = (source[start : start + size] for start in range(0, len(source), size))
        batches: Iterator[Batch] = (Batch(part.observed(seed), part.rows) for part in parts)
    else:
        batches = loader_batches(source if isinstance(source, DataLoader) else DataLoader(source, size), model)
    for batch in batches:
        model.likelihood.check(batch.x, model.description.columns, batch.examples.tolist())
        yield batch.to(model.like)


def loader_batches(loader: DataLoader, model: "Model") -> Iterator[Batch]:
    seen = 0
    for collated in loader:
        batch = Batch.from_items(collated, seen, model.conditional)
        seen += len(batch)
        yield batch


def count_examples(source: Any) -> int | None:
    source = source.dataset if isinstance(source, DataLoader) else source
    return len(source) if hasattr(source, "__len__") else None


def _split_of_array(x: Any, description: Description) -> Split:
    if hasattr(x, "columns") and description.columns and set(description.columns) <= set(map(str, x.columns)):
        x = x.rename(columns=str)[list(description.columns)]
    elif hasattr(x, "columns") and description.columns:
        raise IwaeError(f"The data frame should have the model's columns: {', '.join(description.columns)}.")
    try:
        values = x.detach().cpu() if isinstance(x, Tensor) else torch.from_numpy(np.array(x, dtype=np.float64))
    except (TypeError, ValueError):
        raise IwaeError(f"Expected a split, tensor or array of numbers, not {type(x).__name__}.") from None
    if values.ndim < 2:
        raise IwaeError(f"Expected a batch [examples, features], not shape {list(values.shape)}. For one, use x[None].")
    if description.features is not None:
        values = values.flatten(1)
    values = values if values.is_floating_point() else values.float()
    binarisation = description.binarisation
    if binarisation == "dynamic":
        if ((values < 0) | (values > 1)).any():
            raise IwaeError("This model takes bits, or intensities from 0 to 1. Divide 8-bit pixels by 255.")
        binarisation = "dynamic" if ((values > 0) & (values < 1)).any() else "fixed"
    features = None if description.features is None else values.shape[1]
    own = replace(description, name="given examples", features=features, binarisation=binarisation, builtin=False)
    return Split(values, own, np.arange(len(values)))


def _check_fits(given: Description, expected: Description) -> None:
    if expected.features is not None and given.features != expected.features:
        raise IwaeError(
            f"The data have {given.features} features, but the model was built for {expected.features} "
            f"({expected.name}). Use data of the same shape, or build a model for these."
        )
    if given.columns and expected.columns and given.columns != expected.columns:
        ours, theirs = next(pair for pair in zip(given.columns, expected.columns, strict=True) if pair[0] != pair[1])
        raise IwaeError(f"The data have column {ours!r} where the model has {theirs!r}. Use the same names and order.")
    if given.binarisation == "dynamic" and expected.likelihood != "bernoulli":
        raise IwaeError(
            f"The data are binarised, but the model is not. Load them with likelihood={expected.likelihood}."
        )
