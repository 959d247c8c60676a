"""The training loop. `fit`, the pipeline's stages and the commands all assemble their training here."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from iwae.base import streams
from iwae.base.devices import resolve_device
from iwae.base.errors import DivergedError, IwaeError
from iwae.data.dataset import Data
from iwae.models.model import check_model
from iwae.models.run import Position, Run
from iwae.training import distributed
from iwae.training.backends import Backend, choose_training_backend, make_backend
from iwae.training.checks import check_trainable, is_replayable
from iwae.training.feeds import Loading, SplitFeed, make_feed
from iwae.training.hooks import Hook, call, steps_until_due, stop, timed
from iwae.training.interrupts import deferred_interrupts
from iwae.training.optimizers.building import own_rate, prepare_state
from iwae.training.optimizers.update import Stepper
from iwae.training.resuming import Resume
from iwae.training.schedule import Schedule
from iwae.training.settings import Settings
from iwae.training.validation import Metric, Validation

SECONDS_BETWEEN_TICKS = 0.4
FIRST_CHECKED_EPOCHS = 10
DRIFT_CLUE = " Late in a run with SOAP, the weights may have drifted: set weight_decay=0.00003 and clip_spikes=3."


class Training:
    """One run's training. Building it checks all that can be checked, before any file is written."""

    def __init__(
        self,
        run: Run,
        data: Data,
        schedule: Schedule,
        backend: str = "auto",
        device: str | torch.device | None = None,
        loading: Loading | None = None,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        self.run, self.schedule, model, settings = run, schedule, run.model, schedule.settings
        self.train_data = data.train
        self.hooks: list[Hook] = []
        check_model(model)
        model.to(distributed.join(model.like.device if device is None else resolve_device(device)))
        self.feed = make_feed(data.train, model, settings, loading or Loading())
        self.validation = Validation(model, data, metrics)
        self.checks_every_epoch, self.checks_next_epoch = schedule.needs_validation, False
        if schedule.needs_validation and self.validation.validation is None:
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
        run.epochs, run.steps_per_epoch, run.metric_names = (
            schedule.epochs,
            self.feed.steps_per_epoch,
            self.validation.names,
        )

    def train(self, hooks: Sequence[Hook], resume: Resume | None = None) -> Run:
        """Trains the run in place, from wherever it stands to the end of the schedule."""
        self.attach(hooks, resume)
        train_together([self])
        return self.run

    def attach(self, hooks: Sequence[Hook], resume: Resume | None = None) -> None:
        """The run is restored before any hook sees it, and saved after each has had its turn."""
        self.hooks = [*hooks, *filter(None, [resume])] if distributed.rank() == 0 else []
        if resume is not None and self.hooks:
            resume.restore(self.run)
            self.run.settings = self.schedule.settings.stored()
        if isinstance(self.feed, SplitFeed):
            self.run.model.remember_rows(self.feed.split)

    @cached_property
    def packs(self) -> bool:
        """Whether it can train as part of one batched model."""
        settings = self.schedule.settings
        uses_a_closure = callable(settings.optimizer) and Stepper(self.run, settings).needs_closure
        return (
            self.backend == "reference"
            and not uses_a_closure
            and is_replayable(self.run, self.feed, settings, packed=True)
        )

    def make_backend(self, others: Sequence["Training"] = ()) -> Backend:
        """Returns what computes the steps of the present stage, also for any `others` in its pack."""
        pack = [self, *others]
        runs, feeds, settings = [one.run for one in pack], [one.feed for one in pack], [one._settings() for one in pack]
        return make_backend(self.backend, runs, feeds, settings)

    def _settings(self) -> Settings:
        return self.schedule.settings_in(self.run.epoch)

    def _keeps_step_with(self, other: "Training") -> bool:
        def form(one: Training) -> list[Any]:
            model, shared = one.run.model, one._settings().shared_in_a_pack()
            return [one.run.epoch, one.run.step, shared, model.architecture, model.units, model.like.device]

        if self is other:
            return True
        buffers = (list(one.run.model.buffers()) for one in (self, other))  # the pack uses the first run's for all
        alike = self.train_data is other.train_data and form(self) == form(other)
        return alike and self.packs and other.packs and all(map(torch.equal, *buffers))

    def _end_epoch(self) -> None:
        run = self.run
        if run.position.examples == 0:
            raise IwaeError("The training data gave no batch in this epoch. Check the DataLoader.")
        is_wanted = self.checks_every_epoch or self.checks_next_epoch or run.epoch + 1 in self.schedule.ends
        is_due = (
            run.epoch < FIRST_CHECKED_EPOCHS
            or (run.epoch + 1) % self.validation.interval(self._settings(), self.backend) == 0
        )
        run.history.append(timed(run, "validation", self.validation.row, run, is_wanted or is_due))
        self.checks_next_epoch = False
        run.position, run.carried = Position(run.epoch + 1, run.step), None
        call(self.hooks, "after_epoch", run)


def train_together(trainings: Sequence[Training]) -> None:
    """Trains each run to the end of its schedule. Those of one shape, at the same step, train as one model."""
    started: list[list[Hook]] = [[] for _ in trainings]
    with deferred_interrupts() as raise_if_interrupted, streams.borrowed_globals(0):
        try:
            for training, begun in zip(trainings, started, strict=True):
                for hook in training.hooks:
                    call([hook], "before_training", training.run)
                    begun.append(hook)
                _share_from_first_process(training.run)
                prepare_state(training.run, training.schedule.settings)  # again, since the state may have been replaced
            _epochs(trainings, raise_if_interrupted)
            for training in trainings:
                call(training.hooks, "after_training", training.run)
        except BaseException as error:
            for training, begun in zip(trainings, started, strict=True):
                stop(begun, training.run, error)
            settings = trainings[0].schedule.settings
            if isinstance(error, DivergedError) and settings.optimizer == "soap" and not settings.weight_decay:
                raise DivergedError(error.step, error.clue or DRIFT_CLUE, error.run) from None
            raise


def _epochs(trainings: Sequence[Training], raise_if_interrupted: Callable[[], None]) -> None:
    """The hindmost go first, so runs that were saved at different steps meet again at the end of an epoch."""
    built_for = None
    while unfinished := [one for one in trainings if one.run.epoch < one.schedule.epochs.stop]:
        first = min(unfinished, key=lambda one: one.run.epoch)
        pack = [one for one in unfinished if one._keeps_step_with(first)]
        runs, settings = [one.run for one in pack], [one._settings() for one in pack]
        if built_for != (pack, settings):
            backend = pack[0].make_backend(pack[1:])
            built_for = pack, settings
        hyperparameters = [one.schedule.hyperparameters(one.run.epoch, one.run.history, one.own_rate) for one in pack]
        for run, own in zip(runs, hyperparameters, strict=True):
            run.k, run.lr = settings[0].k, own["lr"]
        epoch_over = False
        while not epoch_over:
            before, steps = first.run.step, min(steps_until_due(one.hooks, one.run.step) for one in pack)
            epoch_over = timed(first.run, "steps", backend.advance, hyperparameters, steps, SECONDS_BETWEEN_TICKS)
            for one in pack:
                if (step := one.run.step) > before:
                    call(
                        [hook for hook in one.hooks if hook.every and step % hook.every == 0], "after_batches", one.run
                    )
                call(one.hooks, "on_tick", one.run)
            raise_if_interrupted()
        for one in pack:
            one._end_epoch()


def _share_from_first_process(run: Run) -> None:
    if distributed.processes() > 1:
        run.position, run.history, run.own_optimizer = distributed.from_first(
            (run.position, run.history, run.own_optimizer)
        )
        run.optimizer_state = distributed.tensors_from_first(run.optimizer_state)
        run.objective_state = distributed.tensors_from_first(run.objective_state)
        run.carried = distributed.tensors_from_first({} if run.carried is None else {"": run.carried}).get("")
        run.model.load_state_dict(distributed.tensors_from_first(run.model.state_dict()))
    if run.carried is not None:
        run.carried = run.carried.to(run.model.like.device)
