"""The parts of a plan that depend on the data: what `recipe=best` chooses, and what a budget allows."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iwae.base.import_paths import import_by_path
from iwae.base.progress import silenced
from iwae.data.readers.read import is_one_table
from iwae.data.splits import Data
from iwae.harness.choices import load_for, network_for, recipe_for
from iwae.models.architectures import build_model
from iwae.models.model import Model
from iwae.pipeline.parameters import Parameters
from iwae.training import budget
from iwae.training.recipes import AnyStage, Recipe
from iwae.training.settings import Settings

START_UP_SECONDS = 32  # of the eight stages


@dataclass
class Seen:
    data: Data
    recipe_name: str
    recipe: Recipe

    def network(self, kind: str | None, given: dict[str, Any]) -> dict[str, Any]:
        return network_for(self.recipe, kind, given)

    def is_one_table(self, path: Path) -> bool:
        schema = self.data.schema
        return not schema.builtin and is_one_table(path) and schema.tabular

    def steps(self, stage: AnyStage, settings: Settings) -> dict[str, int]:
        whole = math.floor if settings.drop_last else math.ceil
        return {"steps": stage.epochs * whole(len(self.data.train) / settings.batch_size)}

    def sized_to(
        self, time: Any, plans: dict[str, Any], settings: Settings, backend: str, device: str
    ) -> list[AnyStage]:
        seconds = budget.seconds_in(time)
        seconds -= min(START_UP_SECONDS, seconds / 2)
        model, recipe = planned_model(plans, self.data), self.recipe
        return recipe.rated_for(budget.sized_to(seconds, recipe.stages, model, self.data, settings, backend, device))


def look_at(p: Parameters, prepare: dict[str, Any]) -> Seen:
    """Puts the recipe's likelihood into the plan of `prepare`."""
    chosen = None if p.recipe == "released" else p.recipe  # params.yaml holds the defaults too
    names_network = p.network.kind not in (None, "table") or p.network.encoder is not None or p.layers > 1
    with silenced():  # that stage says what there is to say
        name, data, prepare["options"] = load_for(chosen, planned_source(prepare), prepare["options"], names_network)
    data = data.first(prepare["sizes"])
    return Seen(data, name, recipe_for(name, data, p.device))


def planned_source(prepare: dict[str, Any]) -> Path | str:
    return Path(prepare["path"]) if "path" in prepare else prepare["dataset"]


def planned_model(plans: dict[str, Any], data: Data) -> Model:
    paths = plans["network"].get("paths", {})  # whose folder planning has put on the import path
    own = import_by_path(paths["likelihood"]) if "likelihood" in paths else None
    return build_model(Data(data.train, likelihood=own), **plans["init"])
