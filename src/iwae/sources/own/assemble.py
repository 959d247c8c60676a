"""From sources to a data set: read, choose the likelihood, check, split."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from iwae.core.data import SPLITS, Data, Description, Split
from iwae.core.errors import IwaeError
from iwae.core.progress import log
from iwae.sources.options import DataOptions
from iwae.sources.own.doubts import warn_of_oddities, warn_of_overlap
from iwae.sources.own.examples import Examples, ImageShape, Request
from iwae.sources.own.read import read_sources, source_name
from iwae.sources.own.splits import deal_rows, gather
from iwae.sources.own.support import conform, default_likelihood, survey


def assemble_data(source: Any, validation: Any, test: Any, options: DataOptions) -> Data:
    held_out = [(name, given) for name, given in (("validation", validation), ("test", test)) if given is not None]
    parts = read_sources([("train" if held_out else None, source), *held_out], Request(options))
    first, name = parts[0], source_name(source)
    _match_shapes(parts, first.values.shape[1], first.image_shape, first.origin)
    found = survey(parts)
    likelihood, reason = (options.likelihood, "") if options.likelihood else default_likelihood(found)
    binarisation = conform(parts, found, likelihood)
    rows = deal_rows(parts, options)
    if not reason:
        reason = "you chose it" + "; intensities are binarised anew on each pass" * (binarisation == "dynamic")
    size = f"{first.values.shape[1]:,} columns"
    if first.image_shape:
        size = f"{' x '.join(map(str, first.image_shape))} pixels"
    log.info(f"{name}: {sum(map(len, parts)):,} examples of {size}. Likelihood {likelihood}, because {reason}.")
    for part in parts:
        warn_of_oddities(part)
    _unify_labels(parts)
    description = Description(name, likelihood, binarisation, first.values.shape[1], first.image_shape, first.columns)
    splits = {split: gather(parts, chosen, description) for split, chosen in rows.items()}
    if "test" in splits:
        warn_of_overlap(parts, splits["train"], splits["test"])
    reading = json.dumps({option: getattr(options, option) for option in options.changed()}, sort_keys=True)
    description = replace(description, reading=reading, train_hash=splits["train"].content_hash())
    return Data(*(replace(splits[name], description=description) if name in splits else None for name in SPLITS))


def assemble_examples(source: Any, model: Description, options: DataOptions) -> Split:
    if model.image_shape and not options.image_shape:
        options = options.model_copy(update={"image_shape": list(model.image_shape)})
    parts = read_sources([(None, source)], Request(options, model.columns))
    features = model.features or parts[0].values.shape[1]
    _match_shapes(parts, features, model.image_shape, f"the model's data ({model.name})")
    found = survey(parts)
    binarisation = conform(parts, found, model.likelihood, intensities=model.binarisation == "dynamic")
    for part in parts:
        warn_of_oddities(part)
    _unify_labels(parts)
    description = replace(model, name=source_name(source), binarisation=binarisation, builtin=False)
    split = gather(parts, np.arange(sum(map(len, parts))), description)
    if model.features is None and (shape := parts[0].image_shape):  # a user's own networks take images unflattened
        return replace(split, values=split.values.reshape(-1, *shape))
    return split


def with_likelihood(data: Data, likelihood: str) -> Data:
    """A built-in set under another likelihood than Bernoulli, so with its grey levels."""
    old = data.description
    parts = [
        Examples(f"{old.name} ({name})", split.values.numpy(), old.image_shape) for name, split in data.splits().items()
    ]
    description = replace(old, likelihood=likelihood, binarisation=conform(parts, survey(parts), likelihood))
    splits = zip(data.splits().values(), parts, strict=True)
    return Data(
        *(replace(split, values=torch.from_numpy(part.values), description=description) for split, part in splits)
    )


def _match_shapes(parts: Sequence[Examples], features: int, image_shape: ImageShape | None, reference: str) -> None:
    for part in parts:
        if image_shape and part.image_shape not in (None, image_shape):
            raise IwaeError(
                f"{part.origin} holds images of shape {part.image_shape}, unlike the {image_shape} of {reference}. "
                "Use one shape; image_shape resizes folders of images."
            )
        if part.values.shape[1] != features:
            raise IwaeError(
                f"{part.origin} has {part.values.shape[1]:,} features, unlike the {features:,} of {reference}. "
                "Give the same columns, or leave some out with id_column, label_column or ignore_columns."
            )


def _unify_labels(parts: Sequence[Examples]) -> None:
    """Labels that are numbers in one part and text in another would not compare equal."""
    if any(part.labels is not None and part.labels.dtype.kind == "U" for part in parts):
        for part in parts:
            part.labels = None if part.labels is None else part.labels.astype(str)
