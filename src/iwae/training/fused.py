"""The fused back end: many steps in each native call."""

import time
from typing import Any

import numpy as np

from iwae.core import streams
from iwae.core.errors import DivergedError
from iwae.core.run import Run
from iwae.kernels.train.binding import EpochKeys, Trainer
from iwae.kernels.train.pacing import Pacer
from iwae.training.feeds import SplitFeed
from iwae.training.settings import Settings


class FusedBackend:
    def __init__(self, run: Run, feed: SplitFeed, settings: Settings) -> None:
        self.run, self.feed, self.settings = run, feed, settings
        self.trainer = Trainer(run.model, feed.split, settings.model_dump())
        self.pacer = Pacer()
        self.epoch, self.order = -1, np.empty(0, np.int64)

    def advance(self, hyperparameters: dict[str, Any], steps: int, seconds: float) -> bool:
        run, size, deadline = self.run, self.settings.batch_size, time.monotonic() + seconds
        if self.epoch != run.epoch:
            self.epoch, self.order = run.epoch, self.feed.order(run.epoch)
        purposes = ("pixels", "noise", "resample")
        keys = EpochKeys(*(streams.stream(self.settings.seed, purpose, run.epoch) for purpose in purposes))
        remaining = self.order[run.position.batch * size :][: steps * size]
        bounds: list[float] = []
        # The run's tensors are the truth between calls, since hooks may read or change them.
        self.trainer.load(run.model, run.optimizer_state)
        while (done := len(bounds) * size) < len(remaining) and (done == 0 or time.monotonic() < deadline):
            threads, slice_seconds = self.pacer.next_call()
            started, cpu_started = time.perf_counter(), time.process_time()
            new = self.trainer.train(
                remaining[done:], keys, run.step + len(bounds), hyperparameters, threads, slice_seconds
            )
            self.pacer.record(threads, len(new), time.perf_counter() - started, time.process_time() - cpu_started)
            bounds += new
            if not np.isfinite(bounds[-1]):
                raise DivergedError(run.step + len(bounds))
        if bounds:
            self.trainer.store(run.model, run.optimizer_state)
            run.count_steps(bounds, [min(size, len(remaining) - step * size) for step in range(len(bounds))])
        return run.position.batch == self.feed.steps_per_epoch
