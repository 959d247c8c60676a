"""The fused back end. With Adam it takes many steps in each native call; with SOAP, it computes one gradient."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from iwae.base import streams
from iwae.base.cpu_tuning import fastest_products
from iwae.base.errors import DivergedError
from iwae.kernels.train.binding import EpochKeys, Trainer
from iwae.kernels.train.pacing import Pacer
from iwae.models.run import Run
from iwae.training.feeds import SplitFeed
from iwae.training.optimizers.update import Stepper
from iwae.training.settings import Settings
from iwae.training.threads import Spread, one_thread_each


class Fused:
    further_settings: frozenset[str] = frozenset()

    def __init__(self, run: Run, feed: SplitFeed, settings: Settings) -> None:
        self.run, self.feed, self.settings = run, feed, settings
        self.epoch, self.order = -1, np.empty(0, np.int64)

    def upcoming(self, steps: int) -> tuple[NDArray[np.int64], EpochKeys]:
        """The examples of the next steps, up to the end of the epoch."""
        run, size = self.run, self.settings.batch_size
        if self.epoch != run.epoch:
            self.epoch, self.order = run.epoch, self.feed.order(run.epoch)
        purposes = ("pixels", "noise", "resample")
        keys = EpochKeys(*(streams.stream(self.settings.seed, purpose, run.epoch) for purpose in purposes))
        return self.order[run.position.batch * size :][: steps * size], keys


class FusedAdam(Fused):
    def __init__(self, run: Run, feed: SplitFeed, settings: Settings) -> None:
        super().__init__(run, feed, settings)
        self.trainer = Trainer(run.model, feed.split, settings.model_dump())
        self.pacer = Pacer()

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, size, deadline = self.run, self.settings.batch_size, time.monotonic() + seconds
        remaining, keys = self.upcoming(steps)
        bounds: list[float] = []
        # The run's tensors are the truth between calls, since hooks may read or change them.
        self.trainer.load(run.model, run.optimizer_state)
        while (done := len(bounds) * size) < len(remaining) and (done == 0 or time.monotonic() < deadline):
            threads, slice_seconds = self.pacer.next_call()
            started, cpu_started = time.perf_counter(), time.process_time()
            new = self.trainer.train(
                remaining[done:], keys, run.step + len(bounds), hyperparameters[0], threads, slice_seconds
            )
            self.pacer.record(threads, len(new), time.perf_counter() - started, time.process_time() - cpu_started)
            bounds += new
            if not np.isfinite(bounds[-1]):
                raise DivergedError(run.step + len(bounds))
        if bounds:
            self.trainer.store(run.model, run.optimizer_state)
            run.count_steps(bounds, [min(size, len(remaining) - step * size) for step in range(len(bounds))])
        return run.position.batch == self.feed.steps_per_epoch


class FusedSoap(Fused):
    """Computes gradients in the kernels, and updates the weights with SOAP in PyTorch.

    Each half of a batch has a trainer of its own, so that only weights and gradients cross between two cores.

    There are two halves for any number of threads, which keeps the bits the same.
    """

    further_settings = frozenset({"clip_norm", "clip_spikes", "warmup_steps"})

    def __init__(self, run: Run, feed: SplitFeed, settings: Settings) -> None:
        super().__init__(run, feed, settings)
        self.parameters = dict(run.model.named_parameters())
        half = settings.model_dump() | {"batch_size": math.ceil(settings.batch_size / 2)}
        self.trainers = [Trainer(run.model, feed.split, half) for _ in range(2)]
        self.gradients = [{name: torch.empty_like(p) for name, p in self.parameters.items()} for _ in range(2)]
        self.threads_each = max(1, torch.get_num_threads() // 2)
        self.stepper = Stepper(run, settings)

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, size, deadline = self.run, self.settings.batch_size, time.monotonic() + seconds
        remaining, keys = self.upcoming(steps)
        with one_thread_each() as spread, fastest_products(run.model.like.device):
            for first in range(0, len(remaining), size):
                batch = remaining[first : first + size]
                if not math.isfinite(bound := self._differentiate(batch, keys, spread)):
                    raise DivergedError(run.step + 1)
                self.stepper.step(lambda: None, hyperparameters[0], spread)
                run.count_steps([bound], [len(batch)])
                if time.monotonic() > deadline:
                    break
        return run.position.batch == self.feed.steps_per_epoch

    def _differentiate(self, batch: NDArray[np.int64], keys: EpochKeys, spread: Spread) -> float:
        """Sets each parameter's `grad`, and returns the batch's summed bound."""
        halves = np.array_split(batch, min(2, len(batch)))

        def differentiate(half: int) -> float:
            trainer, gradients = self.trainers[half], self.gradients[half]
            return trainer.gradient(self.parameters, gradients, halves[half], keys, self.threads_each)

        bound = sum(spread(differentiate, range(len(halves))))
        for name, parameter in self.parameters.items():
            parameter.grad = self.gradients[0][name]
            if len(halves) == 2:
                parameter.grad.lerp_(self.gradients[1][name], len(halves[1]) / len(batch))
        return bound
