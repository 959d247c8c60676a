"""The settings with which a run goes on: its own, unless it is told otherwise."""

from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.import_paths import is_import_path, label
from iwae.models.run import Run
from iwae.training.recipes import Recipe
from iwae.training.settings import OWN_CODE, READERS, Settings

# A setting is not inherited when one that it depends on changes.
DEPENDS_ON = {name: [choice] for name, (choice, _) in READERS.items()}
DEPENDS_ON |= {"groups": ["objective", "k"], "resample": ["objective", "k"], "eps": ["optimizer"]}


def continued_settings(run: Run, recipe: Recipe, recipe_named: bool, given: dict[str, Any]) -> Settings:
    given = {name: value for name, value in given.items() if value is not None}
    own = {name: value for name, value in run.settings.items() if name in Settings.model_fields} | run.functions
    if "objective" in run.hook_state:
        own["objective"] = run.hook_state["objective"]
    changed = {name for name, value in given.items() if own.get(name) != value}
    replaced = set(recipe.settings) | {"eps", "resample", "momentum"} if recipe_named else set()
    inherited = {
        name: value
        for name, value in own.items()
        if name not in replaced and changed.isdisjoint(DEPENDS_ON.get(name, ()))
    }
    for name, value in (inherited | given).items():
        if name not in given and (isinstance(value, dict) or is_import_path(value)):
            raise IwaeError(
                f"This run was trained with its author's own {name}, {label(value)}, and a checkpoint never runs code. "
                f"Pass {name}= again."
            )
    return recipe.resolve(**inherited | given).imported()


def remember(run: Run, settings: Settings, objective: Any) -> None:
    """What `run.settings` cannot hold: the user's functions, and the name of an objective that k = 1 hides."""
    run.functions = {name: value for name in OWN_CODE if callable(value := getattr(settings, name))}
    if objective is not None:
        run.hook_state.pop("objective", None)
        if settings.built_in_objective and objective != settings.objective:
            run.hook_state["objective"] = objective
