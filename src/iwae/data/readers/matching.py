"""Reading new examples as a model's training data were read."""

import json
import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

from iwae.base.errors import IwaeError
from iwae.base.validation import check
from iwae.data.readers.assemble import match_shapes, unify_labels
from iwae.data.readers.examples import Examples, Request
from iwae.data.readers.likelihood_choice import conform, survey
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import read_sources, source_name
from iwae.data.readers.sanity_checks import warn_of_oddities
from iwae.data.readers.splitting import gather
from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.sheets.names import find_columns


def read_like(source: Any, schema: Schema, **options: Any) -> Split:
    """All the examples of a source, in input order. `options` overrule those that the schema remembers."""
    given = check(DataOptions, options)
    if given.likelihood not in (None, schema.likelihood):
        raise IwaeError(f"likelihood is {given.likelihood}, but the model's is {schema.likelihood}. Leave it out.")
    if isinstance(source, Split):
        return _converted(source, schema)
    if schema.image_shape and not given.image_shape:
        given = given.model_copy(update={"image_shape": list(schema.image_shape)})
    parts = read_sources([(None, source)], Request(given, schema.columns, schema, schema.table))
    on_disk = isinstance(source, str | os.PathLike)
    own = _hold_to(schema, parts, source_name(source) if on_disk else "given examples")
    for part in parts if on_disk else ():
        warn_of_oddities(part)
    unify_labels(parts)
    split = gather(parts, np.arange(sum(map(len, parts))), own)
    if schema.features is None and (shape := parts[0].image_shape):  # a user's own networks take images unflattened
        return replace(split, values=split.values.reshape(-1, *shape))
    return split


def first_items(source: Any, likelihood: str, count: int = 1000) -> Split:
    """Returns the first items of a `Dataset` or `DataLoader` as a split in memory."""
    dataset = source.dataset if isinstance(source, DataLoader) else source
    items = next(iter(DataLoader(dataset, count, generator=torch.Generator())))
    x = items[0] if isinstance(items, tuple | list) else items
    (part,) = parts = read_sources([(None, x)], Request(DataOptions()))
    binarisation = conform(parts, survey(parts), likelihood)
    schema = Schema("own data", likelihood, binarisation, part.values.shape[1], part.image_shape)
    return gather(parts, np.arange(len(part)), schema)


def training_options(schema: Schema) -> dict[str, Any]:
    """The arguments with which `load_dataset` makes the training source's splits again."""
    return json.loads(schema.reading)


def with_likelihood(split: Split, likelihood: str) -> Split:
    """The same examples as `load_dataset` gives them under another likelihood."""
    if likelihood == split.schema.likelihood:
        return split
    if "mixed" in (likelihood, split.schema.likelihood):
        raise IwaeError(f"Only a table's own cells show its types. Load it again with likelihood={likelihood!r}.")
    binarisation: Any = "dynamic" if likelihood == "bernoulli" else "none"
    reading = json.dumps(training_options(split.schema) | {"likelihood": likelihood}, sort_keys=True)
    wanted = replace(split.schema, likelihood=likelihood, binarisation=binarisation)
    return _converted(split, wanted if split.schema.builtin else replace(wanted, reading=reading))


def _converted(split: Split, schema: Schema) -> Split:
    """A split that was loaded on its own, and so may differ in the order of its columns or in its likelihood."""
    if schema.table and split.schema.table is None and not split.schema.image_shape:
        import pandas as pd

        cells, names = split.values.numpy(), split.schema.columns
        typed = read_like(pd.DataFrame(cells, columns=names) if names else cells, schema)
        return replace(split, values=typed.values, schema=replace(typed.schema, name=split.schema.name))
    if split.schema.table not in (None, schema.table):
        raise IwaeError(
            "These examples were loaded with other types or levels than the model's. Pass the file or the data frame "
            "itself, or load it as test= beside the training data."
        )
    own, values = split.schema, split.values.flatten(1).numpy()
    if own.columns and schema.columns:
        values = values[:, find_columns(own.columns, schema.columns, own.name)]
    part = Examples(
        own.name, values, own.image_shape, schema.columns, row_name=lambda row: f"row {split.rows[row] + 1}"
    )
    converted = replace(_hold_to(schema, [part], own.name), builtin=own.builtin)
    return replace(split, values=torch.from_numpy(np.ascontiguousarray(part.values)), schema=converted)


def _hold_to(schema: Schema, parts: list[Examples], name: str) -> Schema:
    features = schema.features or math.prod(parts[0].values.shape[1:])
    match_shapes(parts, features, schema.image_shape, f"the model's data ({schema.name})")
    binarisation = conform(parts, survey(parts), schema.likelihood, intensities=schema.binarisation == "dynamic")
    return replace(schema, name=name, binarisation=binarisation, builtin=False)
