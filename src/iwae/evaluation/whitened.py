"""The posterior in the encoder's noise coordinates.

With h = T(noise), the target p(x, h) becomes N(noise) w(noise). So at any depth q is the standard normal, and one step
size suits every unit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.core import streams
from iwae.core.batches import Batch, as_source, ordered_batches
from iwae.core.model import Model
from iwae.evaluation.estimate import Witness

CELLS_AT_ONCE = 2**20


@dataclass
class Whitened:
    """One batch's target. `noise` is [batch, chains, the units of all layers]."""

    model: Model
    batch: Batch
    context: Tensor | None

    def __post_init__(self) -> None:
        with torch.no_grad():
            noise = streams.KeyedNoise(0, self.batch.examples, range(1))
            self.sizes = [math.prod(h.shape[2:]) for h in self.model.infer(self.batch.x, noise, self.context)[0]]

    def log_weight(self, noise: Tensor) -> Tensor:
        layers = noise.split(self.sizes, dim=2)
        return self.model.weigh(self.batch.x, lambda layer, _: layers[layer], self.context)

    def with_gradient(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            noise = noise.detach().requires_grad_()
            log_w = self.log_weight(noise)
            return log_w.detach(), torch.autograd.grad(log_w.sum(), noise)[0]

    def normal(self, key: int, chains: range) -> Tensor:
        return streams.KeyedNoise(key, self.batch.examples, chains)(0, np.arange(sum(self.sizes))).to(self.batch.x)

    def uniform(self, key: int, chains: range, count: int) -> Tensor:
        keys = streams.children(streams.children(key, self.batch.examples), np.arange(chains.start, chains.stop))
        return streams.uniform(keys, np.arange(count)).to(self.batch.x)

    def noise_of(self, latents: list[Tensor]) -> Tensor:
        """The inverse of T."""
        inputs = [self.model.likelihood.encoder_input(self.batch.x).unsqueeze(1), *latents]
        posteriors = (self.model.posterior(layer, inputs[layer], self.context) for layer in range(len(latents)))
        return torch.cat(
            [((h - q.mean) / q.log_sigma.exp()).flatten(2) for h, q in zip(latents, posteriors, strict=True)], dim=2
        )

    def chunks(self, chains: int) -> Iterator[range]:
        size = max(1, CELLS_AT_ONCE // max(self.batch.x.numel(), 512 * len(self.batch)))
        return (range(first, min(first + size, chains)) for first in range(0, chains, size))


def whitened_batches(model: Model, x: Any, seed: int, size: int = 40) -> tuple[Iterator[Whitened], Witness]:
    source = as_source(x, model.description)
    witness = Witness(model, source)

    def targets() -> Iterator[Whitened]:
        state = None
        for batch in witness.watch(ordered_batches(model, source, size, seed)):
            context, state = model.observe(batch.condition, state)
            yield Whitened(model, batch, context)

    return targets(), witness
