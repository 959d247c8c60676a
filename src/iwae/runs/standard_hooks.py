"""Everyday hooks: monitoring, printing, saving, sampling, and where the time went."""

from collections.abc import Callable, Mapping
from typing import Any

from iwae.base import streams
from iwae.base.errors import DivergedError, IwaeError
from iwae.base.files import PathLike, check_writable
from iwae.base.progress import log
from iwae.models import checkpoint
from iwae.models.run import Run
from iwae.training.hooks import Hook, describe_row
from iwae.training.validation import Metric


class Monitor(Hook):
    """A hook that keeps running averages in `run.averages`: of `nll`, the batch's -L_k, and of your own values.

    Args:
        values: Functions of the run, by name.
        every: Steps from one measurement to the next.
        decay: With each new value, the earlier ones' weight is multiplied by this. 1 gives the plain mean.
    """

    def __init__(self, values: Mapping[str, Metric] | None = None, *, every: int = 10, decay: float = 0.9) -> None:
        if not 0 <= decay <= 1:
            raise IwaeError(f"decay is {decay}: it should be from 0 to 1.")
        self.values: dict[str, Callable[[Run], Any]] = {"nll": lambda run: run.batch_nll, **(values or {})}
        self.every, self.decay = every, decay

    def after_batches(self, run: Run) -> None:
        sums = run.hook_state.setdefault("averages", {})
        with run.model.evaluating():
            for name, measure in self.values.items():
                total, weight = sums.get(name, (0.0, 0.0))
                sums[name] = [self.decay * total + float(measure(run)), self.decay * weight + 1]


class Print(Hook):
    """A hook that prints each epoch's metrics.

    Args:
        every: Also print the running averages after so many steps.
    """

    def __init__(self, *, every: int | None = None) -> None:
        self.every = every

    def after_batches(self, run: Run) -> None:
        log.info(describe_row({"step": run.step} | (run.averages or {"nll": run.batch_nll or 0.0})))

    def after_epoch(self, run: Run) -> None:
        log.info(describe_row(run.history[-1]))


class Periodic(Hook):
    """Acts every so many batches or, without `every`, after each epoch."""

    def act(self, run: Run) -> None:
        raise NotImplementedError

    def after_batches(self, run: Run) -> None:
        self.act(run)

    def after_epoch(self, run: Run) -> None:
        if self.every is None:
            self.act(run)


class Save(Periodic):
    """A hook that saves checkpoints.

    Args:
        path: It may hold {epoch} and {step}.
        every: Steps from one call to the next. By default it is called after each epoch.
    """

    def __init__(self, path: PathLike, *, every: int | None = None) -> None:
        self.path, self.every = str(path), every

    def before_training(self, run: Run) -> None:
        check_writable(self.path)

    def act(self, run: Run) -> None:
        checkpoint.save(run, self.path.replace("{epoch}", str(run.epoch)).replace("{step}", str(run.step)))

    def on_stop(self, run: Run, error: BaseException) -> None:
        if not isinstance(error, DivergedError):
            self.act(run)


class Sample(Periodic):
    """A hook that calls your function with the model in evaluation mode, and prints any text that it returns.

    Args:
        draw: A function of the run.
        every: Steps from one call to the next. By default it is called after each epoch.
    """

    def __init__(self, draw: Callable[[Run], object], *, every: int | None = None) -> None:
        self.draw, self.every = draw, every

    def act(self, run: Run) -> None:
        with (
            run.model.evaluating(),
            streams.borrowed_globals(streams.stream(run.settings["seed"], "sampling", run.step)),
        ):
            if isinstance(text := self.draw(run), str):
                log.info(text)


class ReportTime(Hook):
    def after_training(self, run: Run) -> None:
        total = sum(run.seconds.values())
        parts = sorted(run.seconds.items(), key=lambda part: -part[1])
        shares = ", ".join(f"{name} {seconds / total:.0%}" for name, seconds in parts if seconds >= total / 200)
        log.info(f"Time: {total:.1f} s ({shares}).")
