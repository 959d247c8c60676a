"""What decides a training step's numbers. Imports no PyTorch, so that `plan` can check it at once."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from iwae.core.validation import Checked, Count, Fraction, Natural, NonNegative, Positive, Real

ObjectiveName = Literal["vae", "iwae", "dreg", "stl", "miwae", "ciwae", "piwae", "renyi"]
OptimizerName = Literal["released_adam", "adam", "soap", "sgd", "rmsprop"]
Mixture = Annotated[Real, Field(ge=0, le=1)]
GROUPED = ("miwae", "piwae")
PATH_ONLY = ("dreg", "stl")

# Settings that only some objectives or optimisers read.
READERS = {
    "groups": ("objective", GROUPED),
    "beta": ("objective", ("ciwae",)),
    "alpha": ("objective", ("renyi",)),
    "momentum": ("optimizer", ("sgd", "rmsprop")),
}


class Settings(Checked):
    k: Count = 1
    objective: ObjectiveName = "iwae"
    groups: Count | None = None
    beta: Mixture | None = None
    alpha: NonNegative | None = None
    resample: Count | None = None
    batch_size: Count = 20
    shuffle: bool = False
    drop_last: bool = False
    optimizer: OptimizerName = "released_adam"
    eps: Positive = 1e-4
    momentum: Fraction | None = None
    weight_decay: NonNegative = 0.0
    seed: Natural = 0

    @model_validator(mode="after")
    def _possible(self) -> Self:
        for name, (choice, readers) in READERS.items():
            if getattr(self, name) is not None and getattr(self, choice) not in readers:
                raise ValueError(
                    f"{name} has no effect when {choice} is {getattr(self, choice)}. "
                    f"Leave it unset, or set {choice} to {' or '.join(readers)}."
                )
        if self.groups is not None and self.k % self.groups:
            raise ValueError(f"groups is {self.groups}: it should divide k={self.k}, so one of {_divisors(self.k)}.")
        if self.objective in GROUPED and self.groups is None and len(_divisors(self.k)) == 2:
            raise ValueError(
                f"{self.objective} splits the samples into equal groups, and k={self.k} is prime. "
                f"Choose another k, such as {max(4, self.k + 1)}, or set groups to 1 or {self.k}."
            )
        if self.resample is not None and self.resample > self.k:
            raise ValueError(f"resample is {self.resample}: it should be from 1 to k={self.k}, or unset.")
        return self

    def effective(self) -> "Settings":
        """Defaults filled in, and one spelling for settings that train alike, so that they share cached stages."""
        changes: dict[str, Any] = {}
        if self.objective in GROUPED and self.groups is None:
            changes["groups"] = max(d for d in _divisors(self.k) if d <= math.isqrt(self.k))
        if self.objective == "ciwae" and self.beta is None:
            changes["beta"] = 0.5
        if self.objective == "renyi" and self.alpha is None:
            changes["alpha"] = 0.5
        if self.momentum is None and self.optimizer in READERS["momentum"][1]:
            changes["momentum"] = 0.9 if self.optimizer == "sgd" else 0.0
        if self.k == 1:
            objective = "dreg" if self.objective in PATH_ONLY else "iwae"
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

    @property
    def path_only(self) -> bool:
        """Whether the encoder's gradient leaves out the score term, the direct derivative of log q."""
        return self.objective in PATH_ONLY

    @property
    def sums_over_batch(self) -> bool:
        return self.optimizer == "released_adam"


def _divisors(number: int) -> list[int]:
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})
