"""Which epochs to train, and the optimiser's settings in each."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from iwae.base.errors import IwaeError
from iwae.training.optimizers import hyperparameters
from iwae.training.recipes import AnyStage
from iwae.training.schedulers import OWN, resolve_scheduler, torch_schedulers
from iwae.training.settings import Settings

History = Sequence[dict[str, float]]


class Course:
    """An epoch's rate is its stage's rate times the scheduler's factor.

    `span` holds the epochs over which the scheduler runs, when this course is only a part of them. Where the user
    gave no rate, `nominal` is the recipe's first: an optimiser of their own then has its own rate in that one's place.
    """

    def __init__(
        self,
        stages: Sequence[AnyStage],
        settings: Settings,
        first_epoch: int = 0,
        scheduler: Any = None,
        span: range | None = None,
        nominal: float | None = None,
    ) -> None:
        self.settings, self.nominal = settings, nominal
        self.rates = [stage.lr for stage in stages for _ in range(stage.epochs)]
        self.most_samples = [stage.k for stage in stages for _ in range(stage.epochs)]
        self.epochs = range(first_epoch, first_epoch + len(self.rates))
        self.span = self.epochs if span is None else span
        self.scheduler = resolve_scheduler(scheduler)
        name, options = self.scheduler["name"], {key: item for key, item in self.scheduler.items() if key != "name"}
        self.curve = OWN[name](**options) if name in OWN else None
        if self.curve is None and self.rates:
            self.replay = Replay(name, options, settings, self.rates[0])

    @property
    def needs_validation(self) -> bool:
        return self.scheduler["name"] == "ReduceLROnPlateau"

    def settings_in(self, epoch: int) -> Settings:
        return self.settings.with_at_most(self.most_samples[epoch - self.epochs.start])

    def hyperparameters(self, epoch: int, history: History, own_rate: float | None = None) -> dict[str, Any]:
        lr, done = self.rates[epoch - self.epochs.start], epoch - self.span.start
        if own_rate is not None and self.nominal is not None:
            lr = own_rate * (lr / self.nominal)
        if self.curve is not None:
            return hyperparameters(self.settings, lr * self.curve.factor(done, len(self.span)))
        group = self.replay.after(done, [row for row in history if row["epoch"] > self.span.start])
        scheduled = {name: group[name] for name in hyperparameters(self.settings, lr)}
        return scheduled | {"lr": float(group["lr"]) * (lr / self.rates[0])}


class Replay:
    """Steps a PyTorch scheduler once an epoch on a stand-in optimiser. A resume replays it, so it stores no state."""

    def __init__(self, name: str, options: dict[str, Any], settings: Settings, lr: float) -> None:
        self.name, self.done = name, 0
        self.optimizer = torch.optim.Optimizer([torch.zeros(1)], hyperparameters(settings, lr))
        try:
            self.scheduler = torch_schedulers()[name](self.optimizer, **options)
        except (TypeError, ValueError) as error:
            raise IwaeError(
                f"The scheduler {name} cannot be built: {error}. "
                f'Give its arguments beside its name, as in {{"name": "StepLR", "step_size": 10}}.'
            ) from None

    def after(self, epochs: int, history: History) -> dict[str, Any]:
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
