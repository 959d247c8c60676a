"""The reference back end: plain PyTorch, for any model, data and device."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base import streams
from iwae.data.batches import Batch
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training import distributed
from iwae.training.feeds import Feed
from iwae.training.loss import Loss, check_finite
from iwae.training.settings import Settings
from iwae.training.stepping import Stepper


class ReferenceBackend:
    def __init__(self, run: Run, feed: Feed, settings: Settings) -> None:
        self.run, self.feed, self.settings = run, feed, settings
        self.stepper = Stepper(run, settings)
        self.loss: nn.Module = Loss(run.model, [settings])
        self.shared = distributed.processes() > 1
        if self.shared:
            self.loss = nn.parallel.DistributedDataParallel(self.loss, find_unused_parameters=True)
        self.learning_norms = _learning_norms(run.model)
        self.batches: Iterator[Batch] | None = None
        self.unread: list[tuple[Tensor, Batch, int]] = []  # the latest steps' bounds, batches and global sizes

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, deadline = self.run, time.monotonic() + seconds
        if self.batches is None:
            self.batches = self.feed.batches(run.epoch, run.position.batch, self.settings.k)
        run.model.train()
        for norm in _norms(run.model):
            norm.train(norm in self.learning_norms)
        try:
            for _ in range(steps):
                if (batch := next(self.batches, None)) is None:
                    self.batches = None
                    return True
                self._step(batch.to(self.stepper.parameters[0]), *hyperparameters)
                if time.monotonic() > deadline:
                    break
        finally:
            self._read_bounds()
            self.stepper.store()
        return False

    def _read_bounds(self) -> None:
        """All at once, because each look at a device's result waits for everything that it was sent."""
        steps, self.unread = self.unread, []
        bounds = torch.stack([bound for bound, _, _ in steps]).tolist() if steps else []
        for step, (bound, (_, batch, size)) in enumerate(zip(bounds, steps, strict=True), self.run.step - len(steps)):
            check_finite(bound, step, batch)
            self.run._count_bound(bound, size)

    def _step(self, batch: Batch, hyperparameters: dict[str, Any]) -> None:
        run, outcomes = self.run, []

        def differentiate() -> Tensor:
            streams.seed_globals(streams.stream(self.settings.seed, "networks", run.step, distributed.rank()))
            for parameter in self.stepper.parameters:
                parameter.grad = None
            loss, bound, state, size = self._shared_loss(batch) if self.shared else (*self._loss(batch), len(batch))
            outcomes.append((bound, state, size))
            if bound.is_cpu:  # where looking costs nothing, stop before the weights are spoilt
                check_finite(outcomes[0][0].item(), run.step, batch)
            loss = loss if self.settings.sums_over_batch else loss / size
            loss.backward()
            return loss.detach()

        self.stepper.step(differentiate, hyperparameters)
        bound, run.carried, size = outcomes[0]
        self.unread.append((bound, batch, size))
        run.position.advance([size])
        self.stepper.flush_denormals()

    def _loss(self, batch: Batch, rows: slice = slice(None)) -> tuple[Tensor, Tensor, Tensor | None]:
        """The loss and the bound, each summed over the rows, and the state to carry on."""
        run, part = self.run, batch if rows == slice(None) else batch[rows]
        with _unless_one_value(self.learning_norms if len(part) == 1 else set()):
            value, bound, state = self.loss(
                part, run.epoch, run.step, None if run.carried is None else run.carried[rows]
            )
        return -value.sum(), bound.sum(), state

    def _shared_loss(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None, int]:
        """DistributedDataParallel averages the gradients, and the sum is wanted."""
        if self.feed.divided:
            loss, bound, _ = self._loss(batch)
            size = int(distributed.total(bound.new_tensor(len(batch))))
            return loss * distributed.processes(), distributed.total(bound), None, size
        rows = distributed.own_rows(len(batch))
        present = rows.stop > rows.start
        loss, bound, state = self._loss(batch, rows if present else slice(0, 1))  # each has to join the backward pass
        state = None if state is None else distributed.gather_rows(state, len(batch))
        return loss * (present * distributed.processes()), distributed.total(bound * present), state, len(batch)


def _norms(network: nn.Module) -> set[nn.Module]:
    return {module for module in network.modules() if getattr(module, "track_running_stats", False)}


def _learning_norms(model: Model) -> set[nn.Module]:
    """The layers with running statistics, but for those inside a frozen network."""
    norms = _norms(model)
    for module in model.modules() if norms else ():
        if {parameter.requires_grad for parameter in module.parameters()} == {False}:
            norms -= _norms(module)
    return norms


@contextmanager
def _unless_one_value(norms: set[nn.Module]) -> Iterator[None]:
    """A single value for each channel has no variance, so the running statistics stand in for it."""

    def choose(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        norm.train(inputs[0].numel() > inputs[0].shape[1])

    handles = [norm.register_forward_pre_hook(choose) for norm in norms]
    try:
        yield
    finally:
        for norm, handle in zip(norms, handles, strict=True):
            handle.remove()
            norm.train()
