"""The reference back end for the library's own models on a GPU, which one small step leaves idle.

So runs of one shape take their steps together as one batched model, and CUDA replays several steps at a time.
"""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from iwae.data.batches import Batch
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training import distributed, graphs
from iwae.training.averaging import STEPS_BETWEEN_UPDATES
from iwae.training.feeds import Feed, SplitFeed
from iwae.training.loss import Loss, check_finite
from iwae.training.packing import is_plain, packed
from iwae.training.settings import Settings
from iwae.training.stepping import Stepper

STEPS_IN_A_GRAPH = STEPS_BETWEEN_UPDATES  # so that a whole one fits between two updates of an average
FEWEST_STEPS_TO_CAPTURE = 64  # in an epoch, since each epoch is captured anew
CAPTURED_OPTIMIZERS = ("released_adam", "adam", "adamw")


def goes_in_lockstep(model: Model, feed: Feed, settings: Settings) -> bool:
    own_code = not settings.built_in_objective or callable(settings.optimizer) or callable(settings.kl_weight)
    return isinstance(feed, SplitFeed) and not own_code and distributed.processes() == 1 and is_plain(model)


def can_be_captured(model: Model, feed: Feed, settings: Settings) -> bool:
    return (
        model.like.device.type in graphs.DEVICE_TYPES
        and settings.compile is not False
        and settings.optimizer in CAPTURED_OPTIMIZERS
        and (feed.steps_per_epoch or 0) >= FEWEST_STEPS_TO_CAPTURE
        and goes_in_lockstep(model, feed, settings)
    )


class Lockstep:
    """The runs stand at the same step. Each keeps its own batches, noise, objective and optimiser."""

    def __init__(self, runs: Sequence[Run], feeds: Sequence[SplitFeed], settings: Sequence[Settings]) -> None:
        self.runs, self.feeds, self.run, self.settings = runs, feeds, runs[0], settings[0]
        self.steppers = [Stepper(*pair) for pair in zip(runs, settings, strict=True)]
        self.loss = Loss(packed([run.model for run in runs]), settings)
        self.captures = all(can_be_captured(self.run.model, feeds[0], own) for own in settings)
        self.graph: graphs.Replayed | None = None
        self.places: list[int] = []
        self.blocks: Iterator[tuple[Batch, ...]] | None = None
        self.left: Sequence[Batch] = ()  # of each run's latest block
        self.unread: list[tuple[Tensor, Sequence[Batch]]] = []  # bounds as [steps, runs], and each run's examples

    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        run, size, deadline, last = (
            self.run,
            self.settings.batch_size,
            time.monotonic() + seconds,
            self.run.step + steps,
        )
        self.hyperparameters = hyperparameters
        self.loss.train()
        self._drop_a_stale_graph()
        try:
            while run.step < last:
                if not self._has_examples():
                    return True
                replay = self._replays(min(last - run.step, len(self.left[0]) // size))
                count = STEPS_IN_A_GRAPH if replay else 1
                taken, self.left = ([block[part] for block in self.left] for part in _split_at(count * size))
                self.unread.append((self._replay(taken) if replay else self._step(taken)[None], taken))
                for each, stepper in zip(self.runs, self.steppers, strict=True):
                    each.position.advance([len(taken[0]) // count] * count)
                    stepper.flush_denormals()
                if time.monotonic() > deadline:
                    break
        finally:
            self._read_bounds()
            for stepper in self.steppers:
                stepper.store()
        return False

    def _has_examples(self) -> bool:
        if self.blocks is None:
            place = self.run.epoch, self.run.position.batch, self.settings.k
            self.blocks = zip(*(feed.blocks(*place) for feed in self.feeds), strict=True)
        if not self.left or not len(self.left[0]):
            self.left = next(self.blocks, ())
        if not self.left:
            self.blocks = self.graph = None  # a graph holds its epoch's keys and rates
        return bool(self.left)

    def _step(self, batches: Sequence[Batch]) -> Tensor:
        """Returns each run's bound, summed over its batch."""
        for stepper in self.steppers:
            for parameter in stepper.parameters:
                parameter.grad = None
        value, bound, _ = self.loss(Batch.joined(batches), self.run.epoch, self.run.step)
        (-value.sum() / (1 if self.settings.sums_over_batch else len(batches[0]))).backward()
        for stepper, hyperparameters in zip(self.steppers, self.hyperparameters, strict=True):
            stepper.step(lambda: None, hyperparameters)
        return bound.unflatten(0, (len(batches), -1)).sum(1)

    def _replays(self, steps_at_hand: int) -> bool:
        """A graph holds the rate and the KL weight as constants."""
        step, settings = self.run.step, self.settings
        steady = step >= (settings.warmup_steps or 0) and settings.kl_weight_settled(step)
        return self.captures and steady and steps_at_hand >= STEPS_IN_A_GRAPH

    def _replay(self, taken: Sequence[Batch]) -> Tensor:
        self.graph = self.graph or graphs.Replayed(self._steps_of_a_graph)
        bounds = self.graph([tensor for part in taken for tensor in (part.x, part.addresses, *(part.noise or ()))])
        self.captures = not self.graph.refused
        return bounds

    def _steps_of_a_graph(self, inputs: Sequence[Tensor]) -> Tensor:
        size, each = self.settings.batch_size, len(inputs) // len(self.runs)
        parts = [inputs[first : first + each] for first in range(0, len(inputs), each)]
        blocks = [Batch(x, self.left[0].examples[:0], None, noise, addresses) for x, addresses, *noise in parts]
        groups = [stepper.optimizer.param_groups[0] for stepper in self.steppers if stepper.optimizer]
        try:
            for group in groups:  # PyTorch's Adam insists on it, though the fused form computes the same
                group["capturable"] = True
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This instance was constructed with capturable")
                firsts = range(0, STEPS_IN_A_GRAPH * size, size)
                return torch.stack([self._step([block[row : row + size] for block in blocks]) for row in firsts])
        finally:
            for group in groups:
                group["capturable"] = False

    def _drop_a_stale_graph(self) -> None:
        """It holds the places of the weights, which a hook may have changed."""
        places = [tensor.data_ptr() for tensor in self.loss.parameters()] if self.captures else []
        if places != self.places:
            self.graph, self.places = None, places

    def _read_bounds(self) -> None:
        """All at once, because each look at a device's result waits for everything that it was sent."""
        unread, self.unread, size = self.unread, [], self.settings.batch_size
        rows = torch.cat([bounds for bounds, _ in unread]).tolist() if unread else []
        steps = [(taken, first) for _, taken in unread for first in range(0, len(taken[0]), size)]
        for step, (bounds, (taken, first)) in enumerate(zip(rows, steps, strict=True), self.run.step - len(rows)):
            for run, bound, part in zip(self.runs, bounds, taken, strict=True):
                check_finite(bound, step, part, slice(first, first + size))
                run._count_bound(bound, min(size, len(part) - first))


def _split_at(row: int) -> tuple[slice, slice]:
    return slice(row), slice(row, None)
