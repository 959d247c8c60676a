"""Learning-rate schedulers: ours as formulas of the epoch, and PyTorch's by replaying their steps."""

import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.validation import Checked, Count, Fraction, Natural, Positive, check, check_choice
from iwae.training.settings import Settings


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
    """Returns {"name": ..., **options} for a name, for milestones such as "200-400", or for such a mapping."""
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


class Replay:
    """Steps a PyTorch scheduler once an epoch on a stand-in optimiser. A resume replays it, so it stores no state."""

    def __init__(self, name: str, options: dict[str, Any], settings: Settings, lr: float) -> None:
        import torch

        self.name, self.done = name, 0
        self.optimizer = torch.optim.Optimizer([torch.zeros(1)], settings.hyperparameters(lr))
        try:
            self.scheduler = torch_schedulers()[name](self.optimizer, **options)
        except (TypeError, ValueError) as error:
            raise IwaeError(
                f"The scheduler {name} cannot be built: {error}. "
                f'Give its arguments beside its name, as in {{"name": "StepLR", "step_size": 10}}.'
            ) from None

    def after(self, epochs: int, history: Sequence[dict[str, float]]) -> dict[str, Any]:
        while self.done < epochs:
            metric = [history[self.done]["validation_nll"]] if self.name == "ReduceLROnPlateau" else []
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Detected call of")  # the stand-in itself never steps
                try:
                    self.scheduler.step(*metric)
                except ValueError as error:
                    raise IwaeError(f"The scheduler {self.name}, which steps once an epoch, failed: {error}") from None
            self.done += 1
        return self.optimizer.param_groups[0]
