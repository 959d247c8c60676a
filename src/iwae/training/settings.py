"""The settings of a training step. `fit`, params.yaml, the flags of `iwae train` and the manual all read this class.

It imports no PyTorch, so that parameters are checked at once.
"""

import math
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, SkipValidation, field_validator, model_validator

from iwae.base.errors import IwaeError
from iwae.base.import_paths import import_by_path, is_import_path, label, name_of, with_own_values
from iwae.base.validation import Checked, Count, Fraction, Natural, NonNegative, Positive, check, check_choice
from iwae.objectives import OBJECTIVES, Objective

Function = Callable[..., Any]
OPTIMIZERS = ("released_adam", "adam", "adamw", "soap", "sgd", "rmsprop")
BETAS = {"released_adam": (0.99, 0.999), "adam": (0.9, 0.999), "adamw": (0.9, 0.999), "soap": (0.95, 0.99)}
AUGMENTATIONS = ("flip", "shift")
OWN_CODE = ("objective", "optimizer", "kl_weight")
RESAMPLE_FROM = 20  # with fewer samples most of them are drawn, so resampling saves little
WEIGHING = ("objective", "groups", "beta", "alpha")
OWN_IN_A_PACK = {*WEIGHING, "seed", "shuffle", "eps", "momentum", "weight_decay", "clip_norm", "clip_spikes"}

# Settings that only some objectives or optimisers read.
READERS = {
    name: ("objective", [reader for reader, other in OBJECTIVES.items() if name in other.reads])
    for objective in OBJECTIVES.values()
    for name in objective.reads
} | {"momentum": ("optimizer", ["sgd", "rmsprop"]), "resample": ("objective", list(OBJECTIVES))}


class _KlPoints(Checked):
    kl_weight: list[tuple[Natural, NonNegative]]


class _Resample(Checked):
    resample: Count


class _KlNumber(Checked):
    kl_weight: NonNegative


class Settings(Checked):
    """Each field is a keyword of `fit`, a key of params.yaml and a flag of `iwae train`.

    A setting that you leave out comes from the run that goes on, or else from the recipe, or else is the default here.
    """

    model_config = ConfigDict(use_attribute_docstrings=True)

    k: Count = 1
    """Importance samples for each example."""
    objective: SkipValidation[str | Function] = "iwae"
    """The estimator: vae, iwae, dreg, stl, miwae, ciwae, piwae or renyi. Or your own loss, as MODULE:FUNCTION."""
    groups: Count | None = None
    """For miwae and piwae: the number of groups that the k samples form."""
    beta: Annotated[NonNegative, Field(le=1)] | None = None
    """For ciwae: the share of the VAE's bound."""
    alpha: NonNegative | None = None
    """For renyi: the order of the divergence."""
    resample: SkipValidation[int | Literal["all"] | None] = None
    """Backpropagate through this many draws from the k samples, by their weights, or through `all` of them.

    From k=20 up, the default for iwae, dreg and stl is k.
    """
    kl_weight: SkipValidation[float | str | list[Any] | Function | None] = None
    """Scales the KL term: a number, [step,weight] points such as [[0,0.1],[5000,1]], or MODULE:FUNCTION of the step."""
    free_bits: NonNegative | None = None
    """Nats of KL that each latent unit has for free."""
    hide_cells: Fraction | None = None
    """Hide up to this share of each row's cells, and learn to fill them."""
    augment: SkipValidation[str | list[str] | None] = None
    """Changes each training image at random: flip (left to right), shift (by up to a sixteenth), or flip,shift."""
    optimizer: SkipValidation[str | Function] = "released_adam"
    """released_adam, adam, adamw, soap, sgd or rmsprop. Or MODULE:FUNCTION that builds one from the parameters."""
    momentum: Fraction | None = None
    """For sgd and rmsprop."""
    weight_decay: NonNegative = 0.0
    """An L2 penalty or, for adamw, the decoupled decay."""
    clip_norm: Positive | None = None
    """The largest norm of a step's gradient."""
    clip_spikes: Annotated[Positive, Field(gt=1)] | None = None
    """Clip a gradient whose norm is over this many times the running average."""
    warmup_steps: Natural | None = None
    """The learning rate rises from zero over this many steps."""
    average: Fraction | None = None
    """Use a moving average of the weights as the model, with this decay a step."""
    precision: Literal["float32", "bf16"] | None = None
    """Of the networks in training. Weights and sums stay float32."""
    compile: bool | None = None
    """For the reference back end: true uses torch.compile, and false also turns CUDA graphs off."""
    batch_size: Count = 20
    """Examples in a step."""
    shuffle: bool = False
    """Reshuffle the examples in each epoch."""
    drop_last: bool = False
    """Leave out an epoch's last batch if it is short."""
    seed: Natural = 0
    """Seeds training and, where iwae builds the model, its initial weights."""
    eps: Positive = 1e-4  # the recipe chooses it, so no interface offers it

    @field_validator("objective", "optimizer")
    @classmethod
    def _named_or_own(cls, value: Any, info: Any) -> Any:
        if not callable(value) and not is_import_path(value):
            check_choice(info.field_name, value, list(OBJECTIVES) if info.field_name == "objective" else OPTIMIZERS)
        return value

    @field_validator("resample")
    @classmethod
    def _count_or_all(cls, value: Any) -> Any:
        if isinstance(value, str) and not value.isdigit():
            if value.lower() != "all":
                raise ValueError("should be a number of samples, or all")
            return "all"
        return (
            None
            if value is None
            else check(_Resample, {"resample": int(value) if isinstance(value, str) else value}).resample
        )

    @field_validator("augment")
    @classmethod
    def _known_changes(cls, value: Any) -> Any:
        if value is None:
            return None
        if not isinstance(value, str | list | tuple):
            raise ValueError("should name the changes, as in [flip, shift]")
        names = re.findall(r"[^\s,\[\]]+", (value if isinstance(value, str) else ",".join(map(str, value))).lower())
        for name in names:
            check_choice("augment", name, AUGMENTATIONS)
        return sorted(set(names))

    @field_validator("kl_weight")
    @classmethod
    def _number_or_schedule(cls, value: Any) -> Any:
        if value is None or callable(value) or is_import_path(value):
            return value
        if not isinstance(value, list | tuple):
            return check(_KlNumber, {"kl_weight": value}).kl_weight
        points = check(_KlPoints, {"kl_weight": value}).kl_weight
        if not points or any(a[0] >= b[0] for a, b in pairwise(points)):
            raise ValueError("should list [step, weight] points with rising steps")
        return [list(point) for point in points]

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name, (choice, readers) in READERS.items():
            if getattr(self, name) is not None and getattr(self, choice) not in readers:
                raise ValueError(
                    f"{name} has no effect when {choice} is {label(self.stored()[choice])}. "
                    f"Leave it unset, or set {choice} to {' or '.join(readers)}."
                )
        if self.weight_decay and self.own_optimizer:
            raise ValueError("weight_decay does not reach an optimiser of your own. Set it where you build that.")
        if self.groups is not None and self.k % self.groups:
            raise ValueError(f"groups is {self.groups}: it should divide k={self.k}, so one of {_divisors(self.k)}.")
        if self._reads("groups") and self.groups is None and len(_divisors(self.k)) == 2:
            raise ValueError(
                f"{self.objective} splits the samples into equal groups, and k={self.k} is prime. "
                f"Choose another k, such as {max(4, self.k + 1)}, or set groups to 1 or {self.k}."
            )
        if (self.resample_draws or 0) > self.k:
            raise ValueError(f"resample is {self.resample}: it should be from 1 to k={self.k}, all, or unset.")
        if self.compile and self.two_backward_passes:
            raise ValueError(f"compile cannot follow the two backward passes of {self.objective}. Leave compile unset.")
        return self

    def effective(self) -> "Settings":
        """Defaults filled in, and one spelling for settings that train alike, so that they share cached stages."""
        defaults = {
            "groups": max(d for d in _divisors(self.k) if d <= math.isqrt(self.k)),
            "beta": 0.5,
            "alpha": 0.5,
            "momentum": 0.9 if self.optimizer == "sgd" else 0.0,
        }
        changes: dict[str, Any] = {
            name: value for name, value in defaults.items() if self._reads(name) and getattr(self, name) is None
        }
        no_effect = {"kl_weight": 1, "precision": "float32", "augment": []}
        no_effect |= dict.fromkeys(("free_bits", "hide_cells", "warmup_steps", "average"), 0)
        changes |= {name: None for name, value in no_effect.items() if getattr(self, name) == value}
        if self.formula is not None and self.resample in (None, "all"):
            many = self.k if self.formula.resampled and self.resample is None else "all"
            changes["resample"] = many if self.k >= RESAMPLE_FROM else None
        if self.k == 1 and self.built_in_objective:
            objective = "dreg" if self.path_only else "iwae"
            changes |= {"objective": objective, "groups": None, "beta": None, "alpha": None, "resample": None}
        return self.model_copy(update=changes)

    def with_at_most(self, k: int | None) -> "Settings":
        """Returns the settings of an early stage, which uses at most k samples."""
        if k is None or k >= self.k:
            return self
        groups = self.groups and min(self.groups, k)
        k -= k % (groups or 1)
        resample = self.resample if (self.resample_draws or 0) < k else None
        return self.model_copy(update={"k": k, "groups": groups, "resample": resample}).effective()

    def imported(self, own: Mapping[str, Any] | None = None) -> "Settings":
        """Returns these settings with the user's code in place of its import paths, given the `own` values it names."""
        found = {}
        for name in OWN_CODE:
            if is_import_path(path := getattr(self, name)):
                if not callable(code := import_by_path(path)):
                    raise IwaeError(f"{name} is {path!r}, which is not a function. Name one.")
                bound = with_own_values(code, own or {})
                found[name] = self._built(bound) if name != "optimizer" and isinstance(code, type) else bound
        return self.model_copy(update=found)

    def hyperparameters(self, lr: float) -> dict[str, Any]:
        """Returns the optimiser's options, under PyTorch's names."""
        if self.own_optimizer:
            return {"lr": lr}
        common = {"lr": lr, "weight_decay": self.weight_decay}
        if self.optimizer in BETAS:
            return common | {"betas": BETAS[self.optimizer], "eps": self.eps}
        return common | {"momentum": self.momentum} | ({"eps": self.eps} if self.optimizer == "rmsprop" else {})

    def stored(self) -> dict[str, Any]:
        """Returns the settings for a checkpoint, which keeps only the name of a user's function."""
        return {name: {"own": name_of(value)} if callable(value) else value for name, value in self}

    def kl_weight_at(self, step: int) -> float:
        schedule = self.kl_weight
        if callable(schedule):
            return float(schedule(step))
        if not isinstance(schedule, list):
            return 1.0 if schedule is None else float(schedule)
        for (start, first), (end, last) in pairwise(schedule):
            if step < end:
                return first + (last - first) * max(step - start, 0) / (end - start)
        return schedule[-1][1]

    def is_kl_warm_up(self, weight: float) -> bool:
        """Whether a step with this KL weight is still on the way up to the schedule's last."""
        return isinstance(self.kl_weight, list) and weight < self.kl_weight[-1][1]

    def kl_weight_settled(self, step: int) -> bool:
        """Whether it stays as it is from this step on."""
        return step >= self.kl_weight[-1][0] if isinstance(self.kl_weight, list) else not callable(self.kl_weight)

    def shared_in_a_pack(self) -> list[Any]:
        """Returns what runs must have in common to train as one batched model."""
        shared = [value for name, value in self.stored().items() if name not in OWN_IN_A_PACK]
        return [*shared, self.stored()["objective"] if self.formula is None else [self.path_only, not self.formula.q]]

    @property
    def formula(self) -> Objective | None:
        """None for an objective of the user's own."""
        return OBJECTIVES.get(self.objective) if isinstance(self.objective, str) else None

    @property
    def built_in_objective(self) -> bool:
        return self.formula is not None

    @property
    def resample_draws(self) -> int | None:
        """None if the backward pass goes through all samples."""
        return None if self.resample == "all" else self.resample

    @property
    def path_only(self) -> bool:
        return self.formula is not None and self.formula.path_only

    @property
    def two_backward_passes(self) -> bool:
        """Whether the encoder's weights get another gradient than the one that passes through the latents."""
        return self.formula is not None and (self.formula.path_only or self.formula.q is not None)

    @property
    def own_optimizer(self) -> bool:
        return self.optimizer not in OPTIMIZERS

    @property
    def sums_over_batch(self) -> bool:
        return self.optimizer == "released_adam"

    def _reads(self, name: str) -> bool:
        choice, readers = READERS[name]
        return getattr(self, choice) in readers

    def _built(self, own_class: Function) -> Function:
        from iwae.base import streams

        with streams.borrowed_globals(streams.stream(self.seed, "objective")):
            return own_class()


SETTING_NAMES = [name for name in Settings.model_fields if name != "eps"]


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})
