"""Choosing a learning-rate scheduler. Imports PyTorch only to look up one of its classes."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.validation import Checked, Count, Fraction, Natural, Positive, check, check_choice


class Cosine(Checked):
    warmup: Natural = 0  # epochs
    floor: Fraction = 0.0  # the last rate, as a share of the first

    def factor(self, epoch: int, total: int) -> float:
        if epoch < self.warmup:
            return (epoch + 1) / (self.warmup + 1)
        progress = (epoch - self.warmup) / (total - self.warmup)
        return self.floor + (1 - self.floor) * (1 + math.cos(math.pi * progress)) / 2


class Milestones(Checked):
    milestones: list[Count]
    gamma: Positive = 0.5

    def factor(self, epoch: int, total: int) -> float:
        return self.gamma ** sum(epoch >= milestone for milestone in self.milestones)


class Constant(Checked):
    def factor(self, epoch: int, total: int) -> float:
        return 1.0


OWN: dict[str, Any] = {"constant": Constant, "cosine": Cosine, "milestones": Milestones}


def resolve_scheduler(scheduler: Any) -> dict[str, Any]:
    """{"name": ..., **options}, from a name, from milestones such as "200-400", or from such a mapping."""
    if isinstance(scheduler, Mapping):
        options = dict(scheduler)
    elif str(scheduler).replace("-", "").isdigit():
        options = {"name": "milestones", "milestones": scheduler}
    else:
        options = {"name": "constant" if scheduler is None else scheduler}
    name = options.pop("name", None)
    if not isinstance(name, str) or name not in OWN:
        check_choice("scheduler", name, [*OWN, *torch_schedulers()])
        return {"name": name, **options}
    if isinstance(options.get("milestones"), str | int):
        options["milestones"] = str(options["milestones"]).split("-")
    try:
        return {"name": name, **check(OWN[name], options).model_dump()}
    except IwaeError as error:
        raise IwaeError(f"The {name} scheduler: {error}") from None


def torch_schedulers() -> dict[str, type]:
    from torch.optim import lr_scheduler

    classes = inspect.getmembers(lr_scheduler, inspect.isclass)
    return {name: kind for name, kind in classes if lr_scheduler.LRScheduler in kind.__mro__[1:] and name[0] != "_"}
