"""The reference back end: plain PyTorch, for any model, data and device.

It takes the step of `step.py` for one run or a pack, in one process or several, and on CUDA replays it from a graph.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base import streams
from iwae.base.cpu_tuning import fastest_products
from iwae.base.errors import DivergedError
from iwae.data.batches import Batch
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training import distributed, graphs
from iwae.training.checks import is_replayable, python_state
from iwae.training.feeds import Feed
from iwae.training.optimizers.update import Stepper
from iwae.training.settings import Settings
from iwae.training.step import Inputs, Step

FEWEST_STEPS_TO_CAPTURE = 64  # in an epoch, since each epoch is captured anew
FEWEST_ROWS_FOR_ONEDNN = 100  # below that its cost for each call outweighs its speed


class ReferenceBackend:
    """Runs of a pack stand at the same step. Each keeps its own batches, noise, objective and optimiser."""

    def __init__(self, runs: Sequence[Run], feeds: Sequence[Feed], settings: Sequence[Settings]) -> None:
        self.runs, self.feeds, self.each_settings = runs, feeds, settings
        self.run, self.feed, self.settings = runs[0], feeds[0], settings[0]
        self.steppers = [Stepper(*pair) for pair in zip(runs, settings, strict=True)]
        self.step = Step(runs, settings)
        self.shared_step = None
        if distributed.processes() > 1:
            self.shared_step = nn.parallel.DistributedDataParallel(self.step, find_unused_parameters=True)
        self.learning_norms = _learning_norms(self.run.model)
        self.captures = (
            self.run.model.like.device.type in graphs.DEVICE_TYPES
            and self.settings.compile is not False
            and (self.feed.steps_per_epoch or 0) >= FEWEST_STEPS_TO_CAPTURE
            and not any(stepper.needs_closure for stepper in self.steppers)
            and is_replayable(self.run, self.feed, self.settings)
        )
        self.graph: graphs.Replayed | None = None
        self.captured_state: list[Any] = []
        self.batches: Iterator[tuple[Batch, ...]] | None = None
        self.unread: list[tuple[Tensor, Sequence[Batch], int]] = []  # the latest steps' bounds, batches and sizes

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        has_large_products = self.settings.batch_size * self.settings.k >= FEWEST_ROWS_FOR_ONEDNN
        with fastest_products(self.run.model.like.device) if has_large_products else nullcontext():
            return self._advance(hyperparameters, steps, seconds)

    def _advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, deadline, self.hyperparameters = self.run, time.monotonic() + seconds, hyperparameters
        if self.batches is None:
            pairs = zip(self.feeds, self.each_settings, strict=True)
            self.batches = zip(*(feed.batches(run.epoch, run.position.batch, own) for feed, own in pairs), strict=True)
        self.step.train()
        for norm in _norms(run.model):
            norm.train(norm in self.learning_norms)
        self._drop_a_stale_graph()
        try:
            for _ in range(steps):
                if (batches := next(self.batches, None)) is None:
                    self.batches = self.graph = None  # a graph holds its epoch's learning rate
                    return True
                bounds, size = self._replayed(batches) if self._replays(batches[0]) else self._taken(batches)
                self.unread.append((bounds, batches, size))
                for each, stepper in zip(self.runs, self.steppers, strict=True):
                    each.position.advance([size])
                    stepper.flush_denormals()
                if time.monotonic() > deadline:
                    break
        finally:
            self._read_bounds()
            for stepper in self.steppers:
                stepper.store()
        return False

    def _taken(self, batches: Sequence[Batch]) -> tuple[Tensor, int]:
        """Takes one step. Returns each run's summed bound, and the size of the global batch."""
        run, outcomes = self.run, []

        def differentiate() -> Tensor:
            streams.seed_globals(streams.stream(self.settings.seed, "networks", run.step, distributed.rank()))
            loss, bounds, state, size = self._loss(batches)
            outcomes.append((bounds, state, size))
            if bounds.is_cpu:  # where looking costs nothing, stop before the weights are spoilt
                self._check_finite(outcomes[0][0].tolist(), run.step, batches)
            return self._backward(loss, size)

        if len(self.runs) == 1:  # an optimiser such as L-BFGS differentiates several times
            self.steppers[0].step(differentiate, self.hyperparameters[0])
        else:
            differentiate()
            self._update()
        bounds, run.carried, size = outcomes[0]
        return bounds, size

    def _loss(self, batches: Sequence[Batch]) -> tuple[Tensor, Tensor, Tensor | None, int]:
        """Returns the loss, with each process taking its share of the rows. It undoes DDP's averaging of gradients."""
        if self.shared_step is None:
            loss, bounds, state = self._forward(self.step, batches, self.run.carried)
            return loss, bounds, state, len(batches[0])
        (batch,), processes, state = batches, distributed.processes(), self.run.carried
        if self.feed.divided:
            loss, bounds, _ = self._forward(self.shared_step, batches, None)
            size = int(distributed.total(bounds.new_tensor(len(batch))))
            return loss * processes, distributed.total(bounds), None, size
        rows = distributed.own_rows(len(batch))
        present = rows.stop > rows.start
        rows = rows if present else slice(0, 1)  # each has to join the backward pass
        loss, bounds, state = self._forward(self.shared_step, [batch[rows]], None if state is None else state[rows])
        state = None if state is None else distributed.gather_rows(state, len(batch))
        return loss * (present * processes), distributed.total(bounds * present), state, len(batch)

    def _forward(self, step: nn.Module, batches: Sequence[Batch], state: Tensor | None) -> Any:
        batch, noise = batches[0], None
        if "noise0" not in batch.draws:  # a Dataset's items may differ in size, so theirs is drawn on demand
            key = streams.stream(self.settings.seed, "noise", self.run.epoch)
            noise = streams.KeyedNoise(key, batch.addresses, range(self.settings.k)).__call__
        more = {} if state is None else {"state": state}
        with _unless_one_value(self.learning_norms if len(batch) == 1 else set()):
            return step(_inputs(batches) | more, self.run.step, noise)

    def _backward(self, loss: Tensor, size: int) -> Tensor:
        for parameter in self.step.learning:
            parameter.grad = None
        loss = loss if self.settings.sums_over_batch else loss / size
        loss.backward()
        return loss.detach()

    def _update(self) -> None:
        for stepper, hyperparameters in zip(self.steppers, self.hyperparameters, strict=True):
            stepper.step(lambda: None, hyperparameters)

    def _replays(self, batch: Batch) -> bool:
        """A graph holds the batch size, the learning rate and the KL weight as constants."""
        step, settings = self.run.step, self.settings
        steady = step >= (settings.warmup_steps or 0) and settings.kl_weight_settled(step)
        return self.captures and steady and len(batch) == settings.batch_size

    def _replayed(self, batches: Sequence[Batch]) -> tuple[Tensor, int]:
        """The graph holds the gradient's computation, and the update too where the optimiser allows that."""
        size, with_update = len(batches[0]), all(stepper.capturable for stepper in self.steppers)

        def work(inputs: Inputs) -> list[Any]:
            loss, bounds, _ = self.step(inputs, self.run.step)
            self._backward(loss, size)
            if with_update:
                with graphs.capturable([stepper.optimizer for stepper in self.steppers]):
                    self._update()
            return [bounds, *(parameter.grad for parameter in self.step.learning)]

        self.graph = self.graph or graphs.Replayed(work)
        bounds, *gradients = self.graph(_inputs(batches))
        self.captures = not self.graph.refused
        if not with_update:
            for parameter, gradient in zip(self.step.learning, gradients, strict=True):
                parameter.grad = gradient
            self._update()
        return bounds.clone(), size

    def _drop_a_stale_graph(self) -> None:
        """Forgets the graph if a hook has moved the weights, or has changed an attribute of a module."""
        if self.captures:
            state = [*(tensor.data_ptr() for tensor in self.step.parameters()), *python_state(self.step.losses)]
            if state != self.captured_state:
                self.graph, self.captured_state = None, state

    def _read_bounds(self) -> None:
        """Fetches the latest steps' bounds together, since each look at a device waits for all its work."""
        steps, self.unread = self.unread, []
        rows = torch.stack([bounds for bounds, _, _ in steps]).tolist() if steps else []
        for step, (bounds, (_, batches, size)) in enumerate(zip(rows, steps, strict=True), self.run.step - len(steps)):
            self._check_finite(bounds, step, batches)
            for run, bound in zip(self.runs, bounds, strict=True):
                run.count_bound(bound, size)

    def _check_finite(self, bounds: Sequence[float], finished_steps: int, batches: Sequence[Batch]) -> None:
        for run, bound, batch in zip(self.runs, bounds, batches, strict=True):
            if not math.isfinite(bound):
                raise DivergedError(finished_steps + 1, _largest_value(batch), run)


def _inputs(batches: Sequence[Batch]) -> Inputs:
    each = [batch.inputs for batch in batches]
    return each[0] if len(each) == 1 else {name: torch.stack([own[name] for own in each]) for name in each[0]}


def _largest_value(batch: Batch) -> str:
    sizes = batch.x.flatten(1).nan_to_num(0.0).abs()
    row, column = divmod(int(sizes.argmax()), sizes.shape[1])
    if sizes[row, column] < 100 * max(float(sizes.median()), 3):
        return ""
    return f" Example {batch.examples[row] + 1}, column {column + 1}, holds {batch.x.flatten(1)[row, column]:g}."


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
