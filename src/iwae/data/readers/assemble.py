"""From sources to a data set: read, choose the likelihood, check, split."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers.examples import Examples, ImageShape, Request
from iwae.data.readers.likelihood_choice import conform, default_likelihood, survey
from iwae.data.readers.read import read_sources, source_name, source_suffix
from iwae.data.readers.sanity_checks import warn_of_oddities, warn_of_overlap, warn_of_wild_cells
from iwae.data.readers.splitting import deal_rows, gather
from iwae.data.schema import Schema
from iwae.data.splits import SPLITS, Split
from iwae.sheets.columns import describe


def assemble_splits(source: Any, validation: Any, test: Any, request: Request) -> list[Split | None]:
    """Returns the training, validation and test split."""
    options = request.options
    held_out = [(name, given) for name, given in (("validation", validation), ("test", test)) if given is not None]
    parts = read_sources([("train" if held_out else None, source), *held_out], request)
    first, name = parts[0], source_name(source)
    match_shapes(parts, first.values.shape[1], first.image_shape, first.origin)
    found = survey(parts)
    if found.low > found.high:
        raise IwaeError(f"{first.origin} holds no numbers: every cell is missing. Export it again.")
    likelihood, reason = (options.likelihood, "") if options.likelihood else default_likelihood(found)
    if first.table is not None:
        likelihood, reason = "mixed", "each column has a type, which `types` can correct:\n" + describe(first.table)
    elif likelihood == "mixed":
        raise IwaeError(f"The mixed likelihood is for tables, and {first.origin} holds images. Choose another.")
    binarisation = conform(parts, found, likelihood)
    rows = deal_rows(parts, options)
    if not reason:
        reason = "an option or the recipe asks for it"
        reason += "; intensities are binarised anew on each pass" * (binarisation == "dynamic")
    size = f"{first.values.shape[1]:,} columns"
    if first.image_shape:
        size = f"{' x '.join(map(str, first.image_shape))} pixels"
    log.info(
        f"{name}: {sum(map(len, parts)):,} examples of {size}. Likelihood {likelihood}, because {reason}"
        + "." * (not first.table)
    )
    for part in parts:
        if request.sheet is None:  # a table's jobs give their own account of its gaps
            warn_of_oddities(part)
        warn_of_wild_cells(part)
    unify_labels(parts)
    schema = Schema(
        name, likelihood, binarisation, first.values.shape[1], first.image_shape, first.columns, table=first.table
    )
    splits = {split: gather(parts, chosen, schema) for split, chosen in rows.items()}
    if "test" in splits:
        warn_of_overlap(parts, splits["train"], splits["test"])
    reading = json.dumps({option: getattr(options, option) for option in options.changed()}, sort_keys=True)
    origin: dict[str, Any] = {
        "reading": reading,
        "detected": json.dumps(first.detected),
        "suffix": source_suffix(source),
        "rules": first.rules,
    }
    schema = replace(schema, train_hash=splits["train"].content_hash(), **origin)
    return [replace(splits[name], schema=schema) if name in splits else None for name in SPLITS]


def match_shapes(parts: Sequence[Examples], features: int, image_shape: ImageShape | None, reference: str) -> None:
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


def unify_labels(parts: Sequence[Examples]) -> None:
    """Labels that are numbers in one part and text in another would not compare equal."""
    if any(part.labels is not None and part.labels.dtype.kind == "U" for part in parts):
        for part in parts:
            part.labels = None if part.labels is None else part.labels.astype(str)
