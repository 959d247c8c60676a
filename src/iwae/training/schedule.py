"""Which epochs to train, with the learning rate and the number of samples in each."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from iwae.training.schedulers import OWN, Replay, resolve_scheduler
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


class Schedule:
    """An epoch's learning rate is its stage's rate times the scheduler's factor.

    Args:
        span: The epochs over which the scheduler runs, when these stages are only a part of them.
        nominal: For each stage whose rate the user did not give, the recipe's first rate. An optimiser of the user's
            own has its own rate in that one's place.
    """

    def __init__(
        self,
        stages: Sequence[AnyStage],
        settings: Settings,
        first_epoch: int = 0,
        scheduler: Any = None,
        span: range | None = None,
        nominal: Sequence[float | None] = (),
    ) -> None:
        self.settings, self.first_epoch, self.span = settings, first_epoch, span
        self.nominal = nominal or [None] * len(stages)
        self.set_stages(stages)
        self.scheduler = resolve_scheduler(scheduler)
        name, options = self.scheduler["name"], {key: item for key, item in self.scheduler.items() if key != "name"}
        self.curve = OWN[name](**options) if name in OWN else None
        if self.curve is None and self.epochs:
            self.replay = Replay(name, options, settings, self.stage_of(first_epoch).lr)

    def set_stages(self, stages: Sequence[AnyStage]) -> None:
        self.stages = list(stages)
        self.ends = list(accumulate((stage.epochs for stage in stages), initial=self.first_epoch))
        self.epochs = range(self.first_epoch, self.ends[-1])

    @property
    def needs_validation(self) -> bool:
        return self.scheduler["name"] == "ReduceLROnPlateau"

    def stage_of(self, epoch: int) -> AnyStage:
        return self.stages[self._number_of(epoch)]

    def settings_in(self, epoch: int) -> Settings:
        return self.settings.with_at_most(self.stage_of(epoch).k)

    def hyperparameters(
        self, epoch: int, history: Sequence[dict[str, float]], own_rate: float | None = None
    ) -> dict[str, Any]:
        """Returns the optimiser's options in this epoch."""
        span = self.epochs if self.span is None else self.span
        lr, done, nominal = self.stage_of(epoch).lr, epoch - span.start, self.nominal[self._number_of(epoch)]
        if own_rate is not None and nominal is not None:
            lr = own_rate * (lr / nominal)
        if self.curve is not None:
            return self.settings.hyperparameters(lr * self.curve.factor(done, len(span)))
        group = self.replay.after(done, [row for row in history if row["epoch"] > span.start])
        scheduled = {name: group[name] for name in self.settings.hyperparameters(lr)}
        return scheduled | {"lr": float(group["lr"]) * (lr / self.stage_of(self.first_epoch).lr)}

    def _number_of(self, epoch: int) -> int:
        return sum(end <= epoch for end in self.ends) - 1
