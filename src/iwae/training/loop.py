"""The training loop. `fit`, the pipeline's stages and the commands all assemble their training here."""

from collections.abc import Callable, Mapping, Sequence

import torch

from iwae.base import streams
from iwae.base.devices import resolve_device
from iwae.base.errors import IwaeError
from iwae.data.splits import Data
from iwae.models.model import check_model
from iwae.models.run import Position, Run
from iwae.training import distributed
from iwae.training.backends import choose_training_backend, make_backend
from iwae.training.course import Course
from iwae.training.feeds import Loading, make_feed
from iwae.training.hooks import Hook, call, steps_until_due, stop, timed
from iwae.training.interrupts import deferred_interrupts
from iwae.training.monitor import EpochMonitor, Metric
from iwae.training.obstacles import check_trainable
from iwae.training.optimizers import own_rate, prepare_state
from iwae.training.resuming import Resume

SECONDS_BETWEEN_TICKS = 0.4


class Training:
    """Checks everything that can be checked, before any file is written."""

    def __init__(
        self,
        run: Run,
        data: Data,
        course: Course,
        backend: str = "auto",
        device: str | torch.device | None = None,
        loading: Loading | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        self.run, self.course, model, settings = run, course, run.model, course.settings
        check_model(model)
        model.to(distributed.join(model.like.device if device is None else resolve_device(device)))
        self.feed = make_feed(data.train, model, settings, loading or Loading())
        self.monitor = EpochMonitor(model, data, settings.batch_size, metrics)
        if course.needs_validation and self.monitor.validation is None:
            raise IwaeError("ReduceLROnPlateau follows the validation bound. Give the data a validation split.")
        batching = ("batch_size", "shuffle")
        if run.position.batch and any(run.settings.get(name) != getattr(settings, name) for name in batching):
            raise IwaeError("This run stopped inside an epoch, so it must go on with the same batch_size and shuffle.")
        self.backend = choose_training_backend(backend, model, self.feed, settings)
        if self.backend == "reference":
            check_trainable(model, data.train, settings)
        prepare_state(run, settings)
        self.own_rate = own_rate(run, settings)
        run.settings, run.seconds, run.table_state = settings.stored(), {}, {}
        run.epochs, run.steps_per_epoch, run.metric_names = course.epochs, self.feed.steps_per_epoch, self.monitor.names

    def train(self, hooks: Sequence[Hook], resume: Resume | None = None) -> Run:
        """In place, from wherever the run stands to the end of the course."""
        run, started = self.run, []
        # The run is restored before any hook sees it, and saved after each has had its turn.
        hooks = [*hooks, *filter(None, [resume])] if distributed.rank() == 0 else []
        if resume is not None and hooks:
            resume.restore(run)
            run.settings = self.course.settings.stored()
        with deferred_interrupts() as raise_if_interrupted, streams.borrowed_globals(0):
            try:
                for hook in hooks:
                    call([hook], "before_training", run)
                    started.append(hook)
                _share_from_first_process(run)
                prepare_state(run, self.course.settings)  # again, since the state may have been replaced
                self._epochs(hooks, raise_if_interrupted)
                call(hooks, "after_training", run)
            except BaseException as error:
                stop(started, run, error)
                raise
        return run

    def _epochs(self, hooks: Sequence[Hook], raise_if_interrupted: Callable[[], None]) -> None:
        run, course, settings = self.run, self.course, None
        while run.epoch < course.epochs.stop:
            if settings is None or settings != course.settings_in(run.epoch):
                settings = course.settings_in(run.epoch)
                backend = make_backend(self.backend, run, self.feed, settings)
            hyperparameters = course.hyperparameters(run.epoch, run.history, self.own_rate)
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
            run.history.append(timed(run, "validation", self.monitor.row, run))
            run.position, run.carried = Position(run.epoch + 1, run.step), None
            call(hooks, "after_epoch", run)


def _share_from_first_process(run: Run) -> None:
    if distributed.processes() > 1:
        run.position, run.history, run.own_optimizer = distributed.from_first(
            (run.position, run.history, run.own_optimizer)
        )
        run.optimizer_state = distributed.tensors_from_first(run.optimizer_state)
        run.carried = distributed.tensors_from_first({} if run.carried is None else {"": run.carried}).get("")
        run.model.load_state_dict(distributed.tensors_from_first(run.model.state_dict()))
    if run.carried is not None:
        run.carried = run.carried.to(run.model.like.device)
