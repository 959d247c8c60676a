"""The training loop."""

from collections.abc import Sequence

from iwae.core import streams
from iwae.core.errors import IwaeError
from iwae.core.run import Position, Run
from iwae.training import distributed
from iwae.training.backends import make_backend
from iwae.training.course import Course
from iwae.training.feeds import Feed
from iwae.training.hooks import Hook, call, steps_until_due, stop, timed
from iwae.training.interrupts import deferred_interrupts
from iwae.training.monitor import EpochMonitor
from iwae.training.optimizers import prepare_state

SECONDS_BETWEEN_TICKS = 0.4


def train(run: Run, feed: Feed, course: Course, monitor: EpochMonitor, backend_name: str, hooks: Sequence[Hook]) -> Run:
    """Trains `run` in place, from wherever it stands to the end of the course."""
    _begin(run, feed, course, monitor)
    hooks = hooks if distributed.rank() == 0 else []
    with deferred_interrupts() as raise_if_interrupted, streams.borrowed_globals(0):
        started: list[Hook] = []
        try:
            for hook in hooks:
                call([hook], "before_training", run)  # which may resume the run
                started.append(hook)
            _share_from_first_process(run)
            prepare_state(run, course.settings)  # again: a resume or the first process may have replaced the state
            settings = None

            while run.epoch < course.epochs.stop:
                if settings is None or settings != course.settings_in(run.epoch):
                    settings = course.settings_in(run.epoch)
                    backend = make_backend(backend_name, run, feed, settings)
                hyperparameters = course.hyperparameters(run.epoch, run.history)
                run.k, run.lr = settings.k, hyperparameters["lr"]
                epoch_over = False
                while not epoch_over:
                    before, steps = run.step, steps_until_due(hooks, run.step)
                    epoch_over = timed(run, "steps", backend.advance, hyperparameters, steps, SECONDS_BETWEEN_TICKS)
                    if run.step > before:
                        call([h for h in hooks if h.every and run.step % h.every == 0], "after_batches", run)
                    call(hooks, "on_tick", run)
                    raise_if_interrupted()
                if run.position.examples == 0:
                    raise IwaeError("The training data gave no batch in this epoch. Check the DataLoader.")
                run.history.append(timed(run, "validation", monitor.row, run))
                run.position, run.carried = Position(run.epoch + 1, run.step), None
                call(hooks, "after_epoch", run)

            call(hooks, "after_training", run)
        except BaseException as error:
            stop(started, run, error)
            raise
    return run


def _begin(run: Run, feed: Feed, course: Course, monitor: EpochMonitor) -> None:
    settings = course.settings.model_dump()
    if course.needs_validation and monitor.validation is None:
        raise IwaeError("ReduceLROnPlateau follows the validation bound. Give the data a validation split.")
    if run.position.batch and any(run.settings.get(name) != settings[name] for name in ("batch_size", "shuffle")):
        raise IwaeError("This run stopped inside an epoch, so it must go on with the same batch_size and shuffle.")
    prepare_state(run, course.settings)  # refuses a wrong optimiser before any hook writes a file
    run.settings, run.seconds = settings, {}
    run.epochs, run.steps_per_epoch, run.metric_names = course.epochs, feed.steps_per_epoch, monitor.names


def _share_from_first_process(run: Run) -> None:
    if distributed.processes() > 1:
        state = run.position, run.history, run.optimizer_state, run.carried
        run.position, run.history, run.optimizer_state, run.carried = distributed.from_first(state)
        run.model.load_state_dict(distributed.from_first(run.model.state_dict()))
    if run.carried is not None:
        run.carried = run.carried.to(run.model.like.device)
