"""What a recipe chooses once it has seen the data. `fit`, `iwae train` and the pipeline's plan all ask here."""

from pathlib import Path
from typing import Any, NamedTuple

from iwae.base.progress import log, silenced
from iwae.base.validation import check
from iwae.data.batches import count_examples
from iwae.data.readers.load import load_dataset, names_builtin
from iwae.data.readers.matching import load_like, training_options
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import is_one_table, source_files
from iwae.data.schema import Schema
from iwae.data.splits import Data
from iwae.training.best import best_likelihood, best_recipe
from iwae.training.recipes import Recipe, find_recipe


def recipe_for(name: str, data: Data, device: str = "cpu") -> Recipe:
    return best_recipe(data.schema, count_examples(data.train), device) if name == "best" else find_recipe(name)


class Loaded(NamedTuple):
    recipe: str  # the name of the one that applies
    data: Data
    options: dict[str, Any]  # with which `load_dataset` gives these data


def load_for(
    recipe: str | None, source: Path | str, options: dict[str, Any], names_network: bool, earlier: Schema | None = None
) -> Loaded:
    """Loads the data under the likelihood that suits the recipe, which is None if the user has not chosen one.

    A table gets the types and the recipe that `iwae impute` gives it, unless the user names a network or another
    recipe. `earlier` is the schema of a run that goes on: its table is read as it was then.
    """
    is_table = not names_builtin(source) and all(map(is_one_table, source_files(Path(source))))
    is_free = options.get("likelihood") is None
    data = None
    if is_table and earlier is not None and _asks_the_same(options, earlier):
        data, options = load_like(Path(source), earlier), training_options(earlier)
    elif is_table and is_free and not options.get("image_shape") and recipe in ("best", *[None] * (not names_network)):
        typed: dict[str, Any] = options | {"likelihood": "mixed"}
        data = load_dataset(source, **typed)
        data, options = (data, typed) if data.schema.tabular else (None, options)
    elif is_free and recipe == "best":
        with silenced():
            schema = load_dataset(source, **options).schema
        if (likelihood := best_likelihood(schema)) != schema.likelihood:
            options = options | {"likelihood": likelihood}
    data = data or load_dataset(source, **options)
    if recipe in (None, "released") and data.schema.table is not None:
        log.info("The authors' recipe is for images, so a table gets recipe=best.")
        recipe = "best"
    return Loaded(recipe or "released", data, options)


def _asks_the_same(options: dict[str, Any], earlier: Schema) -> bool:
    """Whether these are the options of an earlier run. Its likelihood may have been chosen for it."""
    stored = training_options(earlier)
    asked = {"likelihood": stored.get("likelihood")} | options
    return not isinstance(asked["likelihood"], type) and check(DataOptions, asked) == check(DataOptions, stored)


def network_for(recipe: Recipe, kind: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `build_model`. A network that the user names, or sizes by layers, is left to them."""
    given = {name: value for name, value in given.items() if value is not None}
    if kind is not None or {"encoder", "decoder", "layers"} & set(given):
        return {"kind": kind or "mlp"} | given
    return {"kind": "mlp"} | recipe.network | given
