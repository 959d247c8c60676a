"""The posterior of one batch, in the coordinates of the encoder's draws.

With h = T(u), the target p(x, h) becomes q(u) w(u). For normals and flows u is the noise, so at any depth q is the
standard normal, and one step size suits every unit. For other distributions u is h, freed of its constraints.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import DoesNotApply
from iwae.data.batches import Batch
from iwae.data.inputs import model_input
from iwae.evaluation.estimate import Witness
from iwae.models.chunking import Chunker
from iwae.models.densities import Density, Foreign
from iwae.models.model import Model
from iwae.models.trace import Trace, given, total

STEIN_DRAWS, STEIN_LIMIT = 2048, 6.0  # the limit is in standard errors


@dataclass
class Target:
    """Coordinates are [batch, chains, the units of all layers]."""

    model: Model
    batch: Batch
    context: Tensor | None

    def __post_init__(self) -> None:
        with torch.no_grad():
            trace = self.model.infer(
                self.batch.x, streams.KeyedNoise(0, self.batch.examples, range(1)), 1, self.context
            )
            self.sizes = [math.prod(h.shape[2:]) for h in trace.latents]
            self.whitened = all(q.whitened for q in trace.posteriors)
            for layer, (q, h) in enumerate(zip(trace.posteriors, trace.latents, strict=True), start=1):
                if isinstance(q, Foreign) and not q.whitened:
                    _check_smooth(q, h, layer)

    def at(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """log w, and the log-density of the coordinates under q."""
        layers, terms = coordinates.split(self.sizes, dim=2), []

        def choose(layer: int, q: Density) -> tuple[Tensor, Tensor]:
            h, log_q, term = q.at(layers[layer].unflatten(2, tuple(q.shape)))
            terms.append(term)
            return h, log_q

        return self.model.trace(self.batch.x, choose, coordinates.shape[1], self.context).log_weights, total(terms)

    def draw(self, key: int, chains: range) -> Tensor:
        """Coordinates from q."""
        noise = self.normal(key, chains)
        if self.whitened:
            return noise
        layers = noise.split(self.sizes, dim=2)
        with torch.no_grad():
            return _coordinates(
                self.model.infer(self.batch.x, lambda layer, _: layers[layer], len(chains), self.context)
            )

    def coordinates_of(self, latents: list[Tensor]) -> Tensor:
        return _coordinates(self.model.trace(self.batch.x, given(latents), 1, self.context))

    def normal(self, key: int, chains: range) -> Tensor:
        return streams.KeyedNoise(key, self.batch.addresses, chains)(0, range(sum(self.sizes))).to(self.batch.x)

    def uniform(self, key: int, chains: range, count: int) -> Tensor:
        keys = streams.children(streams.children(key, self.batch.addresses), chains)
        return streams.uniform(keys, range(count)).to(self.batch.x)

    def chunks(self, chains: int) -> Iterator[range]:
        size = max(1, Chunker(self.model).rows(self.batch, self.context) // len(self.batch))
        return (range(first, min(first + size, chains)) for first in range(0, chains, size))


def targets_of(model: Model, x: Any, seed: int, size: int = 40) -> tuple[Iterator[Target], Witness]:
    witness = Witness(model, model_input(x, model.schema))
    return Chunker(model).map(partial(Target, model), witness.batches(size, seed)), witness


def _coordinates(trace: Trace) -> Tensor:
    return torch.cat([q.coordinates(h).flatten(2) for q, h in zip(trace.posteriors, trace.latents, strict=True)], dim=2)


def _check_smooth(q: Foreign, h: Tensor, layer: int) -> None:
    try:
        q.coordinates(h)
        reason = None if q.scores_other_values(h) else "has no inverse"
        if reason is None and q.support is None and not _fills_the_space(q):
            reason = "declares no support, and lies on a surface or within bounds"
    except NotImplementedError:
        reason = "is discrete, or lies on a surface"
    if reason:
        raise DoesNotApply(
            f"AIS, BDMC and the inference gap follow the gradient of log q, but the posterior of layer {layer}, a "
            f"{type(q.distribution).__name__}, {reason}. Use log_likelihood with more samples."
        )


def _fills_the_space(q: Foreign) -> bool:
    """Whether q is a smooth density over all real vectors, by Stein's identities.

    For such a density the score s = d log q / dh has E[s] = 0 and E[s . (h - c)] = -dimensions. On a sphere, a simplex
    or a box, which a Markov chain would leave, they fail.
    """
    with torch.enable_grad():
        h = q.sample(STEIN_DRAWS, seed=0).detach().requires_grad_()
        log_q = q.distribution.log_prob(h).sum()
        score = torch.autograd.grad(log_q + 0 * h.sum(), h)[0].reshape(STEIN_DRAWS, q.rows, -1)
    centred = (h - h.median(0).values).detach().reshape(score.shape)
    terms = torch.cat([score, (score * centred + 1).sum(2, keepdim=True)], 2)
    return bool((terms.mean(0).abs() <= STEIN_LIMIT * terms.std(0) / STEIN_DRAWS**0.5).all())


def annealing_obstacle(model: Model, x: Any) -> str | None:
    try:
        with model.evaluating():
            next(targets_of(model, x, seed=0, size=2)[0])
    except DoesNotApply as reason:
        return str(reason)
    return None
