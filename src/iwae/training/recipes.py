"""The two ways to train: as the authors' released program does, and as the paper's text says."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from iwae.core.validation import check, check_choice
from iwae.training.settings import OptimizerName, Settings


class Stage(NamedTuple):
    epochs: int
    lr: float


@dataclass(frozen=True)
class Recipe:
    rates: tuple[float, ...]
    optimizer: OptimizerName
    shuffle: bool


RECIPES = {
    "released": Recipe((1e-3, 7.2e-4, 5.2e-4, 3.7e-4, 2.7e-4, 1.9e-4, 1.4e-4, 1e-4), "released_adam", shuffle=False),
    "paper": Recipe(tuple(1e-3 * 10 ** (-stage / 7) for stage in range(8)), "adam", shuffle=True),
}


def paper_schedule(recipe: str = "released") -> list[Stage]:
    """The eight stages as (epochs, lr): 1, 3, 9, ... 2,187 epochs, 3,280 in all."""
    check_choice("recipe", recipe, list(RECIPES))
    return [Stage(3**stage, rate) for stage, rate in enumerate(RECIPES[recipe].rates)]


def resolve_settings(recipe: str, **given: Any) -> Settings:
    """The recipe supplies what is None."""
    check_choice("recipe", recipe, list(RECIPES))
    values: dict[str, Any] = {"optimizer": RECIPES[recipe].optimizer, "shuffle": RECIPES[recipe].shuffle}
    values |= {name: value for name, value in given.items() if value is not None}
    if values["optimizer"] not in ("released_adam", RECIPES[recipe].optimizer):
        values.setdefault("eps", 1e-8)  # PyTorch's default; the paper's 1e-4 belongs to its recipes
    return check(Settings, values).effective()
