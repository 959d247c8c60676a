"""Recipes and presets. A recipe chooses the optimiser, the schedule and perhaps the network. A preset shortens it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from iwae.base.errors import IwaeError
from iwae.base.validation import check, check_choice
from iwae.training.schedule import AnyStage, CheapStage, Stage, make_stage
from iwae.training.settings import Settings


@dataclass(frozen=True)
class Facts:
    """What a plan needs to know about the data and the machine."""

    kind: Literal["images", "table", "vectors"] = "images"  # a table has a type for each column
    examples: int | None = None  # for training
    fast_bf16: bool = False
    image_shape: tuple[int, int, int] = (1, 28, 28)
    binary: bool = True  # whether the pixels are bits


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
        """Returns the checked settings. The recipe supplies those that are not given, or are None."""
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
        """Lowers the rates of a longer run: a random walk of n times the steps goes as far at 1 / sqrt(n) the rate."""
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


# recipe=best, as shares of the steps and of the highest rate: that holds for a third, and then falls to nearly nothing.
BEST_SHARES = (0.1, 0.25, 0.15, 0.13, 0.12, 0.1, 0.08, 0.07)
BEST_RATES = (1.0, 1.0, 0.85, 0.64, 0.45, 0.28, 0.14, 0.04)
BEST_SETTINGS = {"optimizer": "soap", "shuffle": True, "warmup_steps": 50, "average": 0.99, "clip_spikes": 3.0}
ONE_SAMPLE_STAGES = 7
LADDER_WARM_UP = [[0, 0.3], [500, 0.98], [3000, 1.0]]  # its slow end keeps the groups balanced
LADDER_SIZES = ((20 * 60, 8, 32), (2 * 3600, 10, 48), (math.inf, 14, 48))  # up to this budget: groups, and channels
USUAL_SECONDS = 20 * 60  # of a run without a budget
AGAINST_DRIFT = {"weight_decay": 3e-5, "clip_spikes": 3.0}  # without these, recipe=fast diverges with two layers


def find_recipe(name: str, facts: Facts, layers: int = 1, budget: float | None = None) -> Recipe:
    check_choice("recipe", name, [*RECIPES, "best"])
    if name == "best":
        examples = facts.examples or 50_000
        return _best_for_images(examples, facts, budget) if facts.kind == "images" else _best_for_rows(examples)
    recipe = RECIPES[name]
    return replace(recipe, settings=recipe.settings | AGAINST_DRIFT) if recipe.wanders and layers > 1 else recipe


def paper_schedule(recipe: str = "released") -> list[AnyStage]:
    """Returns a recipe's eight stages, for the `schedule` of `fit`.

    Args:
        recipe: `released` and `paper` give (epochs, lr) with 1, 3, 9, ... 2,187 epochs, 3,280 in all. `fast` has epochs
            of its own, and its early stages are (epochs, lr, k): they use at most k samples.

    Examples:
        >>> iwae.paper_schedule()[1]
        Stage(epochs=3, lr=0.00072)
    """
    if recipe == "best":
        raise IwaeError('recipe=best depends on the data. Call iwae.fit(model, data, recipe="best") with no schedule.')
    return list(find_recipe(recipe, Facts()).stages)


def best_epochs(total: int) -> list[int]:
    """Returns the epochs of each stage of recipe=best, in a run of this length."""
    ends = [round(total * share) for share in itertools.accumulate(BEST_SHARES, initial=0.0)]
    return [end - start for start, end in itertools.pairwise(ends)]


def _best_stages(epochs: int, rate: float) -> tuple[AnyStage, ...]:
    shape = enumerate(zip(best_epochs(epochs), BEST_RATES, strict=True))
    return tuple(make_stage(length, rate * share, 1 if i < ONE_SAMPLE_STAGES else None) for i, (length, share) in shape)


def _best_for_images(examples: int, facts: Facts, budget: float | None) -> Recipe:
    """An image of many shades teaches far more than one of bits, so a few make a batch."""
    batch_size = 128 if facts.binary else min(max(2**15 // math.prod(facts.image_shape[1:]), 8), 128)
    settings: dict[str, Any] = BEST_SETTINGS | {"batch_size": batch_size, "kl_weight": LADDER_WARM_UP}
    settings["precision"] = "bf16" if facts.fast_bf16 else None
    stages = _best_stages(min(300, math.ceil(45_000 * batch_size / examples)), 8e-3 if facts.binary else 5e-3)
    return Recipe(stages, settings, eps=1e-8, network=_best_ladder(facts, budget))


def _best_ladder(facts: Facts, budget: float | None) -> dict[str, Any]:
    """Groups lie at each resolution from the finest that pays, down to maps of at most 8 x 8."""
    groups, channels = next(size for seconds, *size in LADDER_SIZES if (budget or USUAL_SECONDS) <= seconds)
    colours, side = facts.image_shape[0], math.sqrt(math.prod(facts.image_shape[1:]))
    finest = 2 if side > 64 or (facts.binary and min(facts.image_shape[1:]) >= 16) else 1
    count = max(1, math.ceil(math.log2(side / 8)) - finest + 1)
    units = colours if facts.binary else (colours + 1) * finest
    maps = [[min(units * 2**n, 8)] * max(2, (groups + count - 1 - n) // count) for n in range(count)]
    sizes = {"latent": [[]] * (finest - 1) + maps + [16], "hidden": [channels + 16 * (not facts.binary)]}
    return {"kind": "ladder", **sizes} | ({"prior": "flow"} if facts.binary else {})


def _best_for_rows(examples: int) -> Recipe:
    """A small network's step is mostly overhead, so few large batches train it faster than many small ones."""
    large = examples > 50_000
    batches = math.ceil(examples / (512 if large else 256))
    steps = 280 * min(max((examples / 1000) ** 0.5, 0.85), 20 if large else 7)
    stages = _best_stages(min(max(round(steps / batches), 3), 2 * examples), 7.5e-3)
    settings = BEST_SETTINGS | {"batch_size": math.ceil(examples / batches), "hide_cells": 0.5, "warmup_steps": 20}
    network = {"kind": "table", "prior": "mixture", "hidden": [128] * (1 if examples < 2000 else 2)}
    return Recipe(stages, settings, eps=1e-8, network=network, brief=True)


@dataclass(frozen=True)
class Preset:
    most_epochs: int | None  # in one stage
    samples: int
    examples: int | None  # scored from each split
    sizes: tuple[int, int, int] | None = None  # training, validation and test examples that are kept at all

    def schedule(self, recipe: Recipe) -> list[AnyStage]:
        most = None if recipe.brief and self.sizes is None else self.most_epochs
        return [stage._replace(epochs=min(stage.epochs, most or stage.epochs)) for stage in recipe.stages]


PRESETS = {
    "quick": Preset(most_epochs=3, samples=500, examples=10_000),
    "paper": Preset(most_epochs=None, samples=5000, examples=None),
    "smoke": Preset(most_epochs=1, samples=50, examples=None, sizes=(400, 100, 100)),
}

# The paper's Table 2: the samples to go on with after a change of objective.
CONTINUATION_K = {"iwae": 50, "vae": 1}
