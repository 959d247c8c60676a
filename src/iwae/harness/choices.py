"""What a recipe chooses once it has seen the data. `fit`, `iwae train` and the pipeline's plan all ask here."""

from collections.abc import Callable
from typing import Any

from iwae.base.progress import log, silenced
from iwae.data.batches import count_examples
from iwae.data.splits import Data
from iwae.training.best import best_likelihood, best_recipe
from iwae.training.recipes import Recipe, find_recipe


def recipe_for(name: str, data: Data, device: str = "cpu") -> Recipe:
    return best_recipe(data.schema, count_examples(data.train), device) if name == "best" else find_recipe(name)


def load_for(name: str, load: Callable[..., Data], options: dict[str, Any]) -> tuple[str, Data, dict[str, Any]]:
    """The recipe that applies, the data under its likelihood, and the options that load them so."""
    if name == "best" and options.get("likelihood") is None:
        with silenced():
            schema = load(**options).schema
        if (likelihood := best_likelihood(schema)) != schema.likelihood:
            options = options | {"likelihood": likelihood}
    data = load(**options)
    if name == "released" and data.schema.table is not None:
        log.info("The authors' recipe is for images, so a table with typed columns gets recipe=best.")
        name = "best"
    return name, data, options


def network_for(recipe: Recipe, kind: str | None, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `build_model`. A network that the user names, or sizes by layers, is left to them."""
    given = {name: value for name, value in given.items() if value is not None}
    if kind is not None or {"encoder", "decoder", "layers"} & set(given):
        return {"kind": kind or "mlp"} | given
    return {"kind": "mlp"} | recipe.network | given
