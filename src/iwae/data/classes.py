"""The classes that a conditional model is given: from the data's labels to class numbers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.listing import listed
from iwae.data.schema import Schema
from iwae.data.splits import Split

MOST_CLASSES = 1000
LABEL_SOURCES = "Put the images of each class in a sub-folder, or name a label_column"


def with_classes(schema: Schema, train: Any, held_out: Sequence[Any]) -> Schema:
    """Returns the schema of a model that is given these labels. A rare class may occur only in `held_out`."""
    if train is None:
        raise IwaeError(f"conditional needs labels, and {schema.name} has none. {LABEL_SOURCES}.")
    sizes = Counter(_names(train))
    names = {*sizes, *(name for labels in held_out if labels is not None for name in _names(labels))}
    if "" in names:
        raise IwaeError(f"conditional needs a label for every example, and some of {schema.name} have none. Add them.")
    if not 2 <= len(sizes) <= min(MOST_CLASSES, sizes.total() // 2):
        raise IwaeError(
            f"conditional needs 2 to {MOST_CLASSES:,} classes with several examples each, and the {sizes.total():,} "
            f"training examples have {len(sizes):,} different label(s). {LABEL_SOURCES}."
        )
    classes = tuple(sorted(names, key=lambda name: (len(name) * name.isdecimal(), name)))
    return replace(schema, classes=classes, class_sizes=tuple(sizes[name] for name in classes))


def class_numbers(labels: Any, schema: Schema) -> Tensor:
    """Returns each label's position among the model's classes. Letter case counts only where it tells two apart."""
    classes = schema.classes or ()
    if labels is None:
        raise IwaeError(
            f"This model needs each example's label, which is one of {listed(classes)}. {LABEL_SOURCES}. "
            "Where the job takes it, condition= or --given label=NAME gives all examples the same."
        )
    numbers = {name.casefold(): number for number, name in enumerate(classes)}
    numbers = (numbers if len(numbers) == len(classes) else {}) | {name: n for n, name in enumerate(classes)}
    found = []
    for name in _names(labels):
        if (number := numbers.get(name, numbers.get(name.casefold()))) is None:
            raise IwaeError(f"The label {name!r} is not a class of this model. Use one of {listed(classes)}.")
        found.append(number)
    return torch.tensor(found, dtype=torch.int64)


def labelled(split: Split, labels: Any) -> Split:
    """Returns the examples with these labels: one for each, or one for all."""
    if len(names := _names(labels)) not in (1, len(split)):
        raise IwaeError(f"There are {len(names):,} labels for {len(split):,} examples. Give one, or one for each.")
    return replace(split, labels=np.broadcast_to(names, len(split)))


def _names(labels: Any) -> list[str]:
    """Labels as text, so that 3, 3.0 and "3" are one class."""
    cells = np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels, dtype=object)
    if cells.size != len(np.atleast_1d(cells)):
        raise IwaeError(f"The labels have shape {list(cells.shape)}. Give each example its class, such as 3 or 'cat'.")
    return [str(int(c) if isinstance(c, float) and c.is_integer() else c).strip() for c in cells.ravel().tolist()]
