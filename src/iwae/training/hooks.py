"""Hooks: everything that training does besides taking steps."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from iwae.base.progress import Progress, log
from iwae.models.run import Run

Result = TypeVar("Result")


class Hook:
    """Code that runs during training. Override what you need. With several processes, only the first runs hooks.

    An exception in a hook stops training, after every hook's `on_stop`.
    """

    every: int | None = None
    """`after_batches` is called whenever `run.step` is a multiple of this."""

    def before_training(self, run: Run) -> None: ...

    def after_batches(self, run: Run) -> None: ...

    def after_epoch(self, run: Run) -> None:
        """The epoch's metrics are in `run.history[-1]`."""

    def after_training(self, run: Run) -> None: ...

    def on_tick(self, run: Run) -> None:
        """Called a few times a second between steps, for work that goes by the clock."""

    def on_stop(self, run: Run, error: BaseException) -> None:
        """Training is ending early: Ctrl-C, a failed hook, or divergence."""


class ShowProgress(Hook):
    def __init__(self, title: str = "Training") -> None:
        self.title = title
        self.progress: Progress | None = None

    def before_training(self, run: Run) -> None:
        steps = run.steps_per_epoch
        done = run.position.batch + (run.epoch - run.epochs.start) * (steps or 0)
        self.progress = Progress(self.title, steps and steps * len(run.epochs), "steps", done)
        self.step = run.step

    def on_tick(self, run: Run) -> None:
        assert self.progress is not None
        position = run.position
        bound = f", -L_k {-position.bound_sum / position.examples:.2f}" if position.examples else ""
        self.progress.advance(run.step - self.step, f"epoch {run.epoch + 1} of {run.epochs.stop}{bound}")
        self.step = run.step

    def after_training(self, run: Run) -> None:
        assert self.progress is not None
        self.progress.close()
        if run.history:
            log.info(f"{self.title}: {describe_row(run.history[-1])}")

    def on_stop(self, run: Run, error: BaseException) -> None:
        if self.progress is not None:
            self.progress.close()


def describe_row(row: dict[str, float]) -> str:
    return ", ".join(
        f"{name} {value:.6g}" if isinstance(value, float) else f"{name} {value}" for name, value in row.items()
    )


def timed(run: Run, activity: str, work: Callable[..., Result], *arguments: object) -> Result:
    started = time.perf_counter()
    try:
        return work(*arguments)
    finally:
        run.seconds[activity] = run.seconds.get(activity, 0.0) + time.perf_counter() - started


def call(hooks: Sequence[Hook], event: str, run: Run) -> None:
    for hook in hooks:
        timed(run, type(hook).__name__, getattr(hook, event), run)


def stop(hooks: Sequence[Hook], run: Run, error: BaseException) -> None:
    """Gives every hook its turn, and lets none of them hide the first error."""
    for hook in hooks:
        try:
            hook.on_stop(run, error)
        except Exception as second:
            log.warning(f"{type(hook).__name__} failed while training stopped: {second}")


def steps_until_due(hooks: Sequence[Hook], step: int) -> int:
    return min((hook.every - step % hook.every for hook in hooks if hook.every), default=2**31)
