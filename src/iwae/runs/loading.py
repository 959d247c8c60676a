"""Loading the data for a run, and the facts about them that its plan needs."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from iwae.base.devices import has_fast_bf16
from iwae.base.progress import silenced
from iwae.base.validation import check
from iwae.data.batches import count_examples
from iwae.data.dataset import Data
from iwae.data.readers.load import load_dataset, load_like, names_builtin
from iwae.data.readers.matching import training_options
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import is_one_table, source_files
from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.runs.plan import Request, names_network
from iwae.runs.recipes import PRESETS, Facts

MOST_TYPED_COLUMNS = 500  # of an array


def facts_of(data: Data, device: str = "cpu") -> Facts:
    shape: Any = data.schema.image_shape if isinstance(data.train, Split) else _image_shape(data.train)
    kind: Any = "images" if shape else "table" if data.schema.table else "vectors"
    facts = Facts(kind, count_examples(data.train), has_fast_bf16(device), binary=data.schema.likelihood == "bernoulli")
    return replace(facts, image_shape=shape) if shape else facts


def load_for(
    request: Request, source: Path | str, options: dict[str, Any], earlier: Schema | None = None
) -> tuple[Data, dict[str, Any]]:
    """Returns the data under the likelihood that suits the request, and the options that `load_dataset` needs for that.

    A table gets the types that `iwae impute` gives it, unless the user names a network or a recipe other than `best`.
    `earlier` is the schema of a run that goes on: its table is read as it was then.
    """
    is_table = not names_builtin(source) and all(map(is_one_table, source_files(Path(source))))
    is_free = options.get("likelihood") is None
    wants_types = request.recipe == "best" or (request.recipe is None and not names_network(request.network))
    data = None
    if is_table and earlier is not None and _asks_the_same(options, earlier):
        data, options = load_like(Path(source), earlier), training_options(earlier)
    elif is_table and is_free and wants_types and not options.get("image_shape"):
        typed: dict[str, Any] = options | {"likelihood": "mixed"}
        data = load_dataset(source, **typed)
        data, options = (data, typed) if data.schema.tabular else (None, options)
    elif is_free and request.recipe == "best":
        with silenced():
            schema = load_dataset(source, **options).schema
        if (likelihood := _best_likelihood(schema)) != schema.likelihood:
            options = options | {"likelihood": likelihood}
    data = data or load_dataset(source, **options)
    return data.limited_to(PRESETS[request.preset].sizes if request.preset else None), options


def _best_likelihood(schema: Schema) -> str:
    if schema.image_shape is None:
        return "mixed" if (schema.features or 0) <= MOST_TYPED_COLUMNS else schema.likelihood
    return "logistic_mixture" if schema.likelihood == "discretised" else schema.likelihood


def _image_shape(source: Any) -> tuple[int, ...] | None:
    """The channels, height and width of the first item of a `Dataset` or `DataLoader`, if it has the last two."""
    dataset = source.dataset if isinstance(source, DataLoader) else source
    item = next(iter(dataset), None) if isinstance(dataset, IterableDataset) else dataset[0]
    shape = getattr(item[0] if isinstance(item, tuple | list) else item, "shape", ())
    return (math.prod(shape[:-2]), *shape[-2:]) if len(shape) >= 2 else None


def _asks_the_same(options: dict[str, Any], earlier: Schema) -> bool:
    """Whether these are the options of an earlier run. Its likelihood may have been chosen for it."""
    stored = training_options(earlier)
    asked = {"likelihood": stored.get("likelihood")} | options
    return not isinstance(asked["likelihood"], type) and check(DataOptions, asked) == check(DataOptions, stored)
