"""Conditioning the built-in networks on a class. The context is its one-hot row, which chooses a bias in each."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from iwae.base.errors import IwaeError
from iwae.data.batches import loader_batches
from iwae.data.classes import with_classes
from iwae.data.dataset import Data
from iwae.data.schema import Schema
from iwae.data.splits import Split

FIRST_SPREAD = 0.5  # so that the decoder uses the class before the code has learnt to carry it


class OneHot(nn.Module):
    rows: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.eye(classes), persistent=False)

    def forward(self, numbers: Tensor) -> Tensor:
        return self.rows[numbers]


class ClassBias(nn.Module):
    """Adds a learned vector for each class to a layer's units or channels. Without a context it does nothing."""

    weight: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_parameter("weight", None)

    def forward(self, h: Tensor, context: Tensor | None) -> Tensor:
        if context is None:
            return h
        return h + F.linear(context, self.weight).view(len(h), -1, *[1] * (h.ndim - 2))

    def after_first(self, layers: nn.Sequential, h: Tensor, context: Tensor | None) -> Tensor:
        """Runs the layers, and adds the bias to the output of the first."""
        for number, layer in enumerate(layers):
            h = layer(h) if number else self(layer(h), context)
        return h


def add_classes(model: Any, classes: int) -> None:
    model.context = OneHot(classes)
    for module in model.modules():
        if isinstance(module, ClassBias):
            module.weight = nn.Parameter(FIRST_SPREAD * torch.randn(module.width, classes))


def conditional_schema(schema: Schema, data: Data) -> Schema:
    """Returns the schema with the classes of the data's labels."""
    if schema.table is not None:
        raise IwaeError(
            "A table needs no conditional, since any column can be given. Leave out conditional and label_column, "
            "and sample with --given COLUMN=VALUE."
        )
    train, *held_out = map(_all_labels, data.splits().values())
    return with_classes(schema, train, held_out)


def _all_labels(source: Any) -> Any:
    if isinstance(source, Split):
        return source.labels
    if isinstance(dataset := source.dataset if isinstance(source, DataLoader) else source, IterableDataset):
        raise IwaeError("conditional must see all labels first, and a stream cannot show them. Use a plain Dataset.")
    batches: Any = loader_batches(DataLoader(dataset, 256, generator=torch.Generator()), conditional=True)
    return torch.cat([batch.condition for batch in batches])
