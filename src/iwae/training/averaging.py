"""Averaged weights, around any back end.

Between calls the model holds the average, so that is what hooks, the monitor and checkpoints see. The weights that
the optimiser moves wait in the run's optimiser state.
"""

import time
from collections.abc import Sequence
from typing import Any

import torch

from iwae.models.run import Run
from iwae.training.optimizers.building import UNAVERAGED, trainable

STEPS_BETWEEN_UPDATES = 8
EARLY_STEPS = 32  # each of which updates it, or a very short run would end with its first weights


class Averaged:
    def __init__(self, backend: Any, runs: Sequence[Run], decay: float) -> None:
        self.backend, self.run, self.decay = backend, runs[0], decay
        self.pairs = [
            (parameter, run.optimizer_state[f"{name}/{UNAVERAGED}"])
            for run in runs
            for name, parameter in trainable(run).items()
        ]

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, deadline, last, over = self.run, time.monotonic() + seconds, self.run.step + steps, False
        self._swap()
        try:
            while not over and run.step < last and (run.step == last - steps or time.monotonic() < deadline):
                before, interval = run.step, 1 if run.step < EARLY_STEPS else STEPS_BETWEEN_UPDATES
                over = self.backend.advance(hyperparameters, min(interval - before % interval, last - before), seconds)
                if run.step > before and run.step % interval == 0:
                    self._update(interval)
        finally:
            self._swap()
        return over

    def _update(self, steps: int) -> None:
        # Early on the window is a tenth of the run, so that the first weights are soon forgotten.
        decay = min(self.decay, self.run.step / (self.run.step + 10)) ** steps
        for parameter, other in self.pairs:
            other.lerp_(parameter.detach(), 1 - decay)

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, other in self.pairs:
            own = parameter.clone()
            parameter.copy_(other)
            other.copy_(own)
