"""The ways to train: as the authors' released program does, as the paper's text says, and the fastest that we know."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from iwae.base.errors import IwaeError
from iwae.base.validation import check, check_choice
from iwae.training.settings import Settings


class Stage(NamedTuple):
    epochs: int
    lr: float

    @property
    def k(self) -> None:
        return None


class CheapStage(NamedTuple):
    epochs: int
    lr: float
    k: int  # the most samples that it uses


AnyStage = Stage | CheapStage  # two types, because users unpack the paper's stages as pairs


def make_stage(epochs: int, lr: float, k: int | None = None) -> AnyStage:
    return Stage(epochs, lr) if k is None else CheapStage(epochs, lr, k)


@dataclass(frozen=True)
class Recipe:
    stages: tuple[AnyStage, ...]
    settings: dict[str, Any]
    eps: float = 1e-4
    resample: int | None = None
    network: dict[str, Any] = field(default_factory=dict)  # what it builds, unless the user chooses
    brief: bool = False  # so that the quick preset leaves it whole
    wanders: bool = False  # at its high rates the weights drift outwards for as long as it trains

    def resolve(self, **given: Any) -> Settings:
        """The recipe supplies what is None."""
        values = self.settings | {name: value for name, value in given.items() if value is not None}
        if values["optimizer"] != "released_adam":
            # 1e-8 is PyTorch's default; the paper's 1e-4 belongs to its recipes.
            values.setdefault("eps", self.eps if values["optimizer"] == self.settings["optimizer"] else 1e-8)
        if values["optimizer"] == "adamw":
            values.setdefault("weight_decay", 0.01)  # PyTorch's
        settings = check(Settings, values)
        if settings.resample is None and settings.built_in_objective and (self.resample or settings.k) < settings.k:
            settings = settings.model_copy(update={"resample": self.resample})
        return settings.effective()

    def rated_for(self, sized: Sequence[AnyStage]) -> list[AnyStage]:
        """Its own stages at another length. A random walk of n times the steps goes as far at 1 / sqrt(n) the rate."""
        stretch = sum(stage.epochs for stage in sized) / sum(stage.epochs for stage in self.stages)
        factor = 1 / math.sqrt(stretch) if self.wanders and stretch > 1 else 1
        return [stage._replace(lr=stage.lr * factor) for stage in sized]


def _tripling(rates: list[float]) -> tuple[Stage, ...]:
    return tuple(Stage(3**stage, rate) for stage, rate in enumerate(rates))


# One epoch warms up. Early on more steps gain more than more samples do, so k grows as the rate falls.
FAST_STAGES = (
    CheapStage(1, 2e-3, k=1),
    CheapStage(60, 1e-2, k=1),
    CheapStage(50, 8e-3, k=3),
    CheapStage(45, 5.5e-3, k=8),
    CheapStage(35, 3.2e-3, k=8),
    CheapStage(24, 1.7e-3, k=16),
    Stage(10, 7e-4),
    Stage(5, 1.5e-4),
)

RECIPES = {
    "released": Recipe(
        _tripling([1e-3, 7.2e-4, 5.2e-4, 3.7e-4, 2.7e-4, 1.9e-4, 1.4e-4, 1e-4]),
        {"optimizer": "released_adam", "shuffle": False, "batch_size": 20},
    ),
    "paper": Recipe(
        _tripling([1e-3 * 10 ** (-stage / 7) for stage in range(8)]),
        {"optimizer": "adam", "shuffle": True, "batch_size": 20},
    ),
    "fast": Recipe(
        FAST_STAGES, {"optimizer": "soap", "shuffle": True, "batch_size": 500}, eps=1e-8, resample=3, wanders=True
    ),
}


def find_recipe(name: str) -> Recipe:
    check_choice("recipe", name, [*RECIPES, "best"])
    if name == "best":
        raise IwaeError(
            'recipe=best depends on the data. Call iwae.fit(model, data, recipe="best") without a schedule.'
        )
    return RECIPES[name]


def paper_schedule(recipe: str = "released") -> list[AnyStage]:
    """The eight stages as (epochs, lr): 1, 3, 9, ... 2,187 epochs, 3,280 in all.

    `fast` has epochs of its own, and its early stages are (epochs, lr, k): they use at most k samples.
    """
    return list(find_recipe(recipe).stages)


def resolve_settings(recipe: str, **given: Any) -> Settings:
    return find_recipe(recipe).resolve(**given)
