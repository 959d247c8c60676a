"""From whatever a user passes to what a model takes. Every entry point comes through here."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from iwae.base.errors import IwaeError
from iwae.data.dataset import Data
from iwae.data.schema import Schema
from iwae.data.splits import Split


def model_input(x: Any, schema: Schema) -> Any:
    """A split, read as the schema's training data were. A `Dataset` or `DataLoader` is converted batch by batch."""
    if x is None or isinstance(x, Data):
        raise IwaeError("Pass one split that exists, such as data.test or data.train.")
    if isinstance(x, Dataset | DataLoader):
        return x
    if isinstance(x, Split | Tensor | np.ndarray) and x.shape[:1] == (0,):
        raise IwaeError("There are no examples. Pass a split or a tensor with at least one.")
    if isinstance(x, Split) and _alike(x.schema, schema):
        return x
    if schema.features is None and isinstance(x, Tensor | np.ndarray | list):
        return _unchanged(x, schema)
    from iwae.data.readers.matching import read_like  # prepared data never get here, so no stage depends on it

    return read_like(x, schema)


def in_memory(data: Data) -> Data:
    """Returns data in memory, or the first items of a `Dataset`, for a built-in network's shape and statistics."""
    if not isinstance(data, Data):
        raise IwaeError(f"data is a {type(data).__name__}. Pass the result of iwae.load_dataset, or an iwae.Data.")
    if isinstance(data.train, Split) or data.schema.likelihood == "categorical":
        return data
    from iwae.data.readers.matching import first_items

    return Data(first_items(data.train, data.schema.likelihood), likelihood=data.own_likelihood)


def _alike(given: Schema, expected: Schema) -> bool:
    layout = ("features", "image_shape", "columns", "likelihood", "table")
    return expected.features is None or all(getattr(given, name) == getattr(expected, name) for name in layout)


def _unchanged(x: Any, schema: Schema) -> Split:
    """Wraps a tensor as a split, for networks that were built on a `Dataset` and take its items as they are."""
    values = x.detach().cpu() if isinstance(x, Tensor) else torch.from_numpy(np.array(x, np.float64))
    if values.ndim < 2:
        raise IwaeError(f"Expected a batch [examples, features], not shape {list(values.shape)}. For one, use x[None].")
    values = values if values.is_floating_point() else values.float()
    return Split(values, replace(schema, name="given examples"), np.arange(len(values)))
