"""What decides a training step's numbers, checked. Imports no PyTorch, so that `plan` can check it at once."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, create_model, field_validator, model_validator

from iwae.base.errors import IwaeError
from iwae.base.import_paths import import_by_path, is_import_path, label, name_of
from iwae.base.validation import Checked, Natural, NonNegative, Positive, Real, Whole, check, check_choice
from iwae.objectives import OBJECTIVES
from iwae.training.options import OPTIMIZERS, OPTIONS, Option

OWN_CODE = ("objective", "optimizer", "kl_weight")
WEIGHING = ("objective", "groups", "beta", "alpha")
OWN_IN_A_PACK = {*WEIGHING, "seed", "shuffle", "eps", "momentum", "weight_decay", "clip_norm", "clip_spikes"}

# Settings that only some objectives or optimisers read.
READERS = {
    name: ("objective", [reader for reader, other in OBJECTIVES.items() if name in other.reads])
    for objective in OBJECTIVES.values()
    for name in objective.reads
} | {"momentum": ("optimizer", ["sgd", "rmsprop"]), "resample": ("objective", list(OBJECTIVES))}


def field_type(option: Option) -> Any:
    kind = {int: Whole, float: Real}.get(option.kind, option.kind)
    bounds: Any = {name: option.kind(bound) for name, bound in (option.about.bounds or {}).items()}
    return Annotated[kind, Field(**bounds)] | None


class _KlPoints(Checked):
    kl_weight: list[tuple[Natural, NonNegative]]


class _KlNumber(Checked):
    kl_weight: NonNegative


if TYPE_CHECKING:

    class _Declared(Checked):
        def __getattr__(self, name: str) -> Any: ...

else:
    _Declared = create_model(
        "Declared", __base__=Checked, **{name: (field_type(o), o.about.default) for name, o in OPTIONS.items()}
    )


class Settings(_Declared):
    eps: Positive = 1e-4

    @field_validator("objective", "optimizer", check_fields=False)
    @classmethod
    def _named_or_own(cls, value: Any, info: Any) -> Any:
        if not callable(value) and not is_import_path(value):
            check_choice(info.field_name, value, list(OBJECTIVES) if info.field_name == "objective" else OPTIMIZERS)
        return value

    @field_validator("kl_weight", check_fields=False)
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
        if self.weight_decay and self.optimizer not in OPTIMIZERS:
            raise ValueError("weight_decay does not reach an optimiser of your own. Set it where you build that.")
        if self.groups is not None and self.k % self.groups:
            raise ValueError(f"groups is {self.groups}: it should divide k={self.k}, so one of {_divisors(self.k)}.")
        if self._reads("groups") and self.groups is None and len(_divisors(self.k)) == 2:
            raise ValueError(
                f"{self.objective} splits the samples into equal groups, and k={self.k} is prime. "
                f"Choose another k, such as {max(4, self.k + 1)}, or set groups to 1 or {self.k}."
            )
        if self.resample is not None and self.resample > self.k:
            raise ValueError(f"resample is {self.resample}: it should be from 1 to k={self.k}, or unset.")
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
        no_effect = {"kl_weight": 1, "precision": "float32"}
        no_effect |= dict.fromkeys(("free_bits", "hide_cells", "warmup_steps", "average"), 0)
        changes |= {name: None for name, value in no_effect.items() if getattr(self, name) == value}
        if self.k == 1 and self.built_in_objective:
            objective = "dreg" if self.path_only else "iwae"
            changes |= {"objective": objective, "groups": None, "beta": None, "alpha": None, "resample": None}
        return self.model_copy(update=changes)

    def with_at_most(self, k: int | None) -> "Settings":
        """For an early stage, which uses fewer samples."""
        if k is None or k >= self.k:
            return self
        groups = self.groups and min(self.groups, k)
        k -= k % (groups or 1)
        resample = self.resample if self.resample is not None and self.resample < k else None
        return self.model_copy(update={"k": k, "groups": groups, "resample": resample}).effective()

    def imported(self) -> "Settings":
        """With the user's functions in place of the import paths that they typed."""
        found = {name: import_by_path(path) for name in OWN_CODE if is_import_path(path := getattr(self, name))}
        for name, function in found.items():
            if not callable(function):
                raise IwaeError(f"{name} is {getattr(self, name)!r}, which is not a function. Name one.")
        return self.model_copy(update=found)

    def stored(self) -> dict[str, Any]:
        """For a checkpoint, which keeps only the name of a user's function, in a form that is never imported."""
        return {name: {"own": name_of(value)} if callable(value) else value for name, value in self}

    def kl_weight_at(self, step: int) -> float:
        schedule = self.kl_weight
        if callable(schedule):
            return float(schedule(step))
        if not isinstance(schedule, list):
            return 1.0 if schedule is None else schedule
        for (start, first), (end, last) in pairwise(schedule):
            if step < end:
                return first + (last - first) * max(step - start, 0) / (end - start)
        return schedule[-1][1]

    def kl_weight_settled(self, step: int) -> bool:
        """Whether it stays as it is from this step on."""
        return step >= self.kl_weight[-1][0] if isinstance(self.kl_weight, list) else not callable(self.kl_weight)

    def shared_in_a_pack(self) -> list[Any] | None:
        """What runs must have in common to train as one batched model. None for a run that cannot."""
        if not self.built_in_objective or self.free_bits:  # which averages over the whole batch
            return None
        shared = [value for name, value in self.stored().items() if name not in OWN_IN_A_PACK]
        return [*shared, self.path_only, OBJECTIVES[self.objective].q is None]

    @property
    def built_in_objective(self) -> bool:
        return isinstance(self.objective, str) and self.objective in OBJECTIVES

    @property
    def path_only(self) -> bool:
        return self.built_in_objective and OBJECTIVES[self.objective].path_only

    @property
    def two_backward_passes(self) -> bool:
        """Whether the encoder's weights get another gradient than the one that passes through the latents."""
        return self.path_only or (self.built_in_objective and OBJECTIVES[self.objective].q is not None)

    @property
    def sums_over_batch(self) -> bool:
        return self.optimizer == "released_adam"

    def _reads(self, name: str) -> bool:
        choice, readers = READERS[name]
        return getattr(self, choice) in readers


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})
