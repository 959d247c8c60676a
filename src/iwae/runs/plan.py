"""Deciding a run's recipe, network, settings and schedule.

`fit`, `iwae train`, the pipeline and the table jobs each build a `Request`, and `plan_run` decides the rest. It is a
pure function, and imports no PyTorch.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.import_paths import is_import_path, label
from iwae.base.validation import Checked, Count, Natural, Positive, check
from iwae.runs.recipes import PRESETS, Facts, Recipe, find_recipe
from iwae.training.schedule import AnyStage, Schedule, make_stage
from iwae.training.schedulers import resolve_scheduler
from iwae.training.settings import READERS, Settings

TABLE_K = 4  # samples for each row, where the user gives no k
TIME_UNITS = {"h": 3600, "m": 60, "s": 1}
TIME_PART = r"(\d+(?:\.\d+)?)\s*(h|m|s)(?:ours?|rs?|in|ins|inutes?|ec|ecs|econds?)?\s*"
# A setting is not inherited from an earlier run when one that it depends on changes.
DEPENDS_ON = {name: [choice] for name, (choice, _) in READERS.items()}
DEPENDS_ON |= {"groups": ["objective", "k"], "resample": ["objective", "k"], "eps": ["optimizer"]}

Paces = Mapping[int | None, float]
"""The seconds that an epoch takes, by the most samples that its stage uses."""


class StageChange(Checked):
    epochs: Natural | None = None
    lr: Positive | None = None


class _GivenStage(Checked):
    epochs: Natural
    lr: Positive
    k: Count | None = None


@dataclass(frozen=True)
class Request:
    """What the user asked for. None, also inside `settings` and `network`, leaves a choice open."""

    recipe: str | None = None
    network: Mapping[str, Any] = field(default_factory=dict)  # arguments of `build_model`
    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of `Settings`
    epochs: int | None = None  # of a single stage
    schedule: Any = None  # the user's own stages
    preset: str | None = None  # which shortens the recipe's stages
    changes: Sequence[StageChange | None] = ()  # to each of the recipe's stages
    lr: float | None = None
    scheduler: Any = None
    budget: Any = None


@dataclass(frozen=True)
class Earlier:
    """The run that goes on."""

    settings: Mapping[str, Any]
    lr: float | None = None


@dataclass(frozen=True)
class Plan:
    recipe: str
    network: dict[str, Any]
    settings: Settings
    stages: tuple[AnyStage, ...]
    scheduler: dict[str, Any]
    nominal: tuple[float | None, ...]  # see `Schedule`
    budget: float | None  # in seconds

    def schedule(self, first_epoch: int = 0) -> Schedule:
        return Schedule(self.stages, self.settings.imported(), first_epoch, self.scheduler, nominal=self.nominal)


def plan_run(request: Request, facts: Facts, earlier: Earlier | None = None, paces: Paces | None = None) -> Plan:
    """Decides everything about a run, and refuses a request that contradicts itself.

    A budget needs `paces`. Without them the plan has the stages that are to be timed, at their usual length.
    """
    _check_consistent(request)
    network, given = _without_none(request.network), _without_none(request.settings)
    is_table = network.get("kind") == "table" or (facts.kind == "table" and not names_network(network))
    name = request.recipe or ("best" if is_table and earlier is None else "released")
    scheduler, budget = resolve_scheduler(request.scheduler), _seconds(request.budget)
    recipe = find_recipe(name, facts, _layers(network), budget)
    network = {"kind": "mlp"} | ({} if "kind" in network or names_network(network) else recipe.network) | network
    if earlier is not None:
        given = _inherited(earlier, given, recipe if request.recipe else None) | given
    if given.get("augment") and facts.kind != "images":
        raise IwaeError("augment is for images, and these examples are rows. Leave it unset, or set image_shape.")
    settings = recipe.resolve(**{"k": TABLE_K if network["kind"] == "table" else None} | given)

    starts_again = any(own is not None for own in (request.schedule, request.scheduler, request.recipe, budget))
    keeps_its_rate = earlier is not None and request.lr is None and not starts_again and not settings.own_optimizer
    lr = earlier.lr if earlier is not None and keeps_its_rate else request.lr
    stages = _stages(request, name, recipe, lr)
    is_recipes_own = request.schedule is None and request.epochs is None
    if budget is not None and paces is not None:
        stages = sized_to(budget, stages, paces)
        stages = recipe.rated_for(stages) if is_recipes_own and lr is None else stages
    if is_recipes_own and scheduler["name"] != "constant":  # a scheduler replaces the recipe's decay
        stages = [stage._replace(lr=stages[0].lr) for stage in stages]
    changes = [change or StageChange() for change in request.changes or [None] * len(stages)]
    first_rate = stages[0].lr if request.schedule is None and lr is None else None
    nominal = tuple(first_rate if change.lr is None else None for change in changes)
    stages = [stage._replace(**_without_none(dict(change))) for stage, change in zip(stages, changes, strict=True)]
    return Plan(name, network, settings, tuple(stages), scheduler, nominal, budget)


def names_network(network: Mapping[str, Any]) -> bool:
    """Whether the user chose a network, so that a table does not get the table's own, nor a recipe its choice."""
    return network.get("kind") not in (None, "table") or any(network.get(n) for n in ("encoder", "decoder", "layers"))


def sized_to(seconds: float, stages: Sequence[AnyStage], paces: Paces) -> list[AnyStage]:
    """Returns the same stages in the same proportions, with as many whole epochs as fit."""
    factor = seconds / (sum(stage.epochs * paces[stage.k] for stage in stages) or 1)
    ends = [int(factor * end + 0.3) for end in itertools.accumulate((stage.epochs for stage in stages), initial=0)]
    return [stage._replace(epochs=b - a) for stage, (a, b) in zip(stages, itertools.pairwise(ends), strict=True)]


def _check_consistent(request: Request) -> None:
    if request.budget is not None and request.epochs is not None:
        raise IwaeError("A budget decides the epochs. Give one or the other.")
    if request.schedule is not None and (request.epochs is not None or request.lr is not None):
        raise IwaeError("A schedule brings its own epochs and rates. Give either epochs and lr, or a schedule.")
    if request.preset is not None and request.epochs is not None:
        raise IwaeError("A preset brings its own epochs. Give either a preset or epochs.")
    for whole, part in (("budget", "epochs"), ("lr", "lr")):
        each_has_its_own = request.changes and all(getattr(own, part, None) is not None for own in request.changes)
        if getattr(request, whole) is not None and each_has_its_own:
            raise IwaeError(f"{whole} has no effect, because every stage has its own {part}. Leave it unset.")


def _stages(request: Request, name: str, recipe: Recipe, lr: float | None) -> list[AnyStage]:
    if request.schedule is not None:
        stages = request.schedule
    elif request.epochs is not None:
        stages = [(request.epochs, recipe.stages[0].lr if lr is None else lr)]
    elif request.budget is not None or request.preset is not None or name == "best":
        whole = PRESETS[request.preset].schedule(recipe) if request.preset and not request.budget else recipe.stages
        stages = [stage if lr is None else stage._replace(lr=lr) for stage in whole]
    else:
        raise IwaeError("Give either epochs (and lr, if you like) or a schedule, such as iwae.paper_schedule().")
    if (
        not isinstance(stages, Sequence)
        or not stages
        or not all(isinstance(s, Sequence) and len(s) in (2, 3) for s in stages)
    ):
        raise IwaeError(
            "schedule should be a list of (epochs, lr) pairs or (epochs, lr, k), such as [(1, 1e-3), (3, 7e-4)]."
        )
    fields = (dict(zip(_GivenStage.model_fields, stage, strict=False)) for stage in stages)
    return [make_stage(**dict(check(_GivenStage, values))) for values in fields]


def _inherited(earlier: Earlier, given: dict[str, Any], named: Recipe | None) -> dict[str, Any]:
    """The earlier run's settings, but for those that a `named` recipe replaces or a `given` one makes void."""
    changed = {name for name, value in given.items() if earlier.settings.get(name) != value}
    replaced = {*named.settings, "eps", "resample", "momentum"} if named else set()
    inherited = {
        name: value
        for name, value in earlier.settings.items()
        if name in Settings.model_fields and name not in replaced and changed.isdisjoint(DEPENDS_ON.get(name, ()))
    }
    for name, value in inherited.items():
        if name not in given and (isinstance(value, dict) or is_import_path(value)):
            raise IwaeError(
                f"This run was trained with its author's own {name}, {label(value)}, and a checkpoint never runs code. "
                f"Pass {name}= again."
            )
    return _without_none(inherited)


def _layers(network: Mapping[str, Any]) -> int:
    """The stochastic layers of a built-in chain. Any other network counts as one."""
    latent = network.get("latent")
    layers = network.get("layers") or (len(latent) if isinstance(latent, list | tuple) else 1)
    return layers if network.get("kind", "mlp") in ("mlp", "resnet") and "encoder" not in network else 1


def _seconds(budget: Any) -> float | None:
    if budget is None:
        return None
    text = str(budget).strip().lower()
    seconds = sum(float(amount) * TIME_UNITS[unit] for amount, unit in re.findall(TIME_PART, text))
    if not re.fullmatch(f"({TIME_PART})+", text) or not seconds:
        raise IwaeError(f"budget is {budget!r}: it should be a time with its unit, such as 90s, 20m or 1h30m.")
    return seconds


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
