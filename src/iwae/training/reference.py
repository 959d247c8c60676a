"""The reference back end: plain PyTorch, for any model, data and device."""

import math
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from iwae.core import streams
from iwae.core.batches import Batch
from iwae.core.errors import DivergedError
from iwae.core.model import Model
from iwae.core.run import Run
from iwae.training import distributed
from iwae.training.feeds import Feed
from iwae.training.objectives import surrogate
from iwae.training.optimizers import build_optimizer, trainable
from iwae.training.settings import Settings

STEPS_BETWEEN_FLUSHES = 100


class Loss(nn.Module):
    """A module, because DistributedDataParallel wraps a forward pass."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__()
        self.model, self.settings = model, settings

    def forward(self, batch: Batch, epoch: int, state: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """The loss and the bound, each summed over the batch, and the state to carry on."""
        settings = self.settings

        def noise(layer: int, units: Any) -> Tensor:
            if batch.noise is not None:
                return batch.noise[layer]
            key = streams.stream(settings.seed, "noise", epoch)
            return streams.KeyedNoise(key, batch.examples, range(settings.k))(layer, units)

        offsets = None
        if settings.resample is not None:
            offsets = streams.uniform(
                streams.children(streams.stream(settings.seed, "resample", epoch), batch.examples), [0]
            )
        context, state = self.model.observe(batch.condition, state)
        objective, bound = surrogate(self.model, batch.x, noise, settings, context, offsets)
        return -objective.sum(), bound.sum(), None if state is None else state.detach()


class ReferenceBackend:
    def __init__(self, run: Run, feed: Feed, settings: Settings) -> None:
        self.run, self.feed, self.settings = run, feed, settings
        self.parameters = list(trainable(run).values())
        self.optimizer = build_optimizer(run, settings)
        self.loss: nn.Module = Loss(run.model, settings)
        self.shared = distributed.processes() > 1
        if self.shared:
            self.loss = nn.parallel.DistributedDataParallel(self.loss, find_unused_parameters=True)
        # Only users' networks draw from the global generators, and seeding those costs time.
        self.seeds_globals = run.model.architecture["kind"] == "custom"
        self.batches: Iterator[Batch] | None = None

    def advance(self, hyperparameters: dict[str, Any], steps: int, seconds: float) -> bool:
        run, deadline = self.run, time.monotonic() + seconds
        self.optimizer.param_groups[0].update(hyperparameters)
        if self.batches is None:
            self.batches = self.feed.batches(run.epoch, run.position.batch, self.settings.k)
        run.model.train()
        for _ in range(steps):
            if (batch := next(self.batches, None)) is None:
                self.batches = None
                return True
            self._step(batch.to(self.parameters[0]))
            if time.monotonic() > deadline:
                break
        return False

    def _step(self, batch: Batch) -> None:
        run = self.run
        if self.seeds_globals:
            streams.seed_globals(streams.stream(self.settings.seed, "networks", run.step, distributed.rank()))
        for parameter in self.parameters:
            parameter.grad = None
        loss, bound, state = self._shared_loss(batch) if self.shared else self.loss(batch, run.epoch, run.carried)
        if not math.isfinite(bound.item()):
            raise DivergedError(run.step + 1)
        (loss if self.settings.sums_over_batch else loss / len(batch)).backward()
        for parameter in self.parameters:
            if parameter.grad is None:  # unused in this batch; its moments still count the step
                parameter.grad = torch.zeros_like(parameter)
        self.optimizer.step()
        run.carried = state
        run.count_steps([bound.item()], [len(batch)])
        if run.step % STEPS_BETWEEN_FLUSHES == 0:
            for moment in run.optimizer_state.values():  # else they decay to denormals, which are slow
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def _shared_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        rows, carried = distributed.own_rows(len(batch)), self.run.carried
        present = rows.stop > rows.start
        rows = rows if present else slice(0, 1)  # a process without examples still has to join the backward pass
        loss, bound, state = self.loss(batch[rows], self.run.epoch, None if carried is None else carried[rows])
        state = None if state is None else distributed.gather_rows(state, len(batch))
        # DistributedDataParallel averages the gradients, and the sum is wanted.
        return loss * (present * distributed.processes()), distributed.total(bound * present), state
