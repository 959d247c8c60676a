"""One pass of a model. Training, sampling, encoding and AIS all walk it, and differ in how they pick each latent."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.models.densities import Density, StandardNormal, as_density

Noise = Callable[[int, Any], Tensor]
"""(layer, column indices) -> standard normal draws as [batch, k, columns]"""

Choice = Callable[[int, Density], tuple[Tensor, Tensor]]
"""(layer, its posterior or, when there is no x, its prior) -> the latent, and its log-density"""

Units = Sequence[Sequence[int] | None]


@dataclass
class Trace:
    """The result of one pass of a model, which your own objective receives.

    Attributes:
        latents: For each layer from x upwards, the samples as [batch, k, *units].
        log_q: For each layer, their log-density under the posterior, as [batch, k].
        log_p: The same under the prior.
        log_likelihood: log p(x | h), as [batch, k].
    """

    latents: list[Tensor]  # [batch, k, *units]
    log_q: list[Tensor]
    log_p: list[Tensor]
    log_likelihood: Tensor
    outputs: Sequence[Tensor] = field(repr=False)  # the likelihood's parameters
    posteriors: list[Density] = field(repr=False)
    priors: list[Density] = field(repr=False)
    hidden_cells: Tensor | None = field(default=None, repr=False)  # log p(cell | h) for each sample, then for any guess

    @property
    def log_weights(self) -> Tensor:
        """log w = log p(x, h) - log q(h | x)"""
        return total(self.log_p) + self.log_likelihood - total(self.log_q)


class Pick:
    """What a model's `walk` calls to get each latent. Its tensors have a row for each example, or for each sample."""

    def __init__(
        self, choice: Choice, batch: int, k: int, shapes: Sequence[Sequence[int]], inferring: bool, context: Any
    ) -> None:
        self._choice, self._batch, self._k, self._shapes, self._inferring = choice, batch, k, shapes, inferring
        self.context = context
        self.guess: Sequence[Tensor] | None = None  # the likelihood's parameters straight from x, if a model has them
        self._latents: dict[int, Tensor] = {}
        self._chosen_from: dict[int, tuple[Density, Tensor]] = {}
        self._priors: dict[int, Density] = {}

    def __call__(self, layer: int, prior: Any = None, posterior: Any = None) -> Tensor:
        """The latent of a layer, as [batch * k, *units]. A layer that is never given a prior has N(0, I).

        The posterior may come in an earlier call than the prior, as in a chain.
        """
        if self._inferring and layer not in self._latents:
            if posterior is None:
                raise IwaeError(f"Layer {layer} is picked without a posterior. Pass posterior= whenever x is given.")
            self._choose(layer, as_density(posterior, self._batch, self._k, f"The posterior of layer {layer}"))
        shape = self._latents[layer].shape[2:] if layer in self._latents else self._shapes[layer]
        if prior is not None:
            self._priors[layer] = as_density(prior, self._batch, self._k, f"The prior of layer {layer}", shape)
        if layer not in self._latents:
            self._choose(layer, self._priors.get(layer) or StandardNormal(shape))
        return self._latents[layer].flatten(0, 1)

    def repeat(self, rows: Tensor) -> Tensor:
        """Repeats one row, or a row for each example, to give a row for each sample, as the latents have."""
        copies = self._batch * self._k // len(rows)
        return rows if copies == 1 else rows.repeat_interleave(copies, 0)

    def _choose(self, layer: int, density: Density) -> None:
        self._latents[layer], log_density = self._choice(layer, density)
        self._chosen_from[layer] = density, log_density

    def _trace(self, outputs: Sequence[Tensor], log_likelihood: Tensor, hidden_cells: Tensor | None = None) -> Trace:
        layers = range(len(self._latents))
        if not layers or set(layers) != set(self._latents):
            raise IwaeError(f"walk picked the layers {sorted(self._latents)}. Number them 0, 1, ... from x upwards.")
        latents = [self._latents[layer] for layer in layers]
        posteriors, log_q = map(list, zip(*(self._chosen_from[layer] for layer in layers), strict=True))
        priors = [self._priors.get(layer) or StandardNormal(h.shape[2:]) for layer, h in enumerate(latents)]
        log_p = [p.log_prob(h) for p, h in zip(priors, latents, strict=True)] if self._inferring else log_q
        return Trace(latents, log_q, log_p, log_likelihood, outputs, posteriors, priors, hidden_cells)


def drawn(noise: Noise, units: Units, like: Tensor) -> Choice:
    """Returns the noise of a layer. A pruned model asks for its units' original columns, and so keeps their noise."""

    def choose(layer: int, density: Density) -> tuple[Tensor, Tensor]:
        epsilon = noise(layer, noise_columns(units[layer] if layer < len(units) else None, density.shape))
        return density.draw(epsilon.to(like).reshape(*epsilon.shape[:2], *density.shape))

    return choose


def tempered(noise: Noise, units: Units, like: Tensor, temperature: float) -> Choice:
    """Draws from each prior with its standard deviation multiplied by the temperature."""
    if temperature == 1:
        return drawn(noise, units, like)

    def choose(layer: int, prior: Any) -> tuple[Tensor, Tensor]:
        if prior.whitened:
            return drawn(lambda *place: temperature * noise(*place), units, like)(layer, prior)
        if not hasattr(prior.distribution, "narrowed"):
            raise IwaeError(f"A {type(prior.distribution).__name__} prior has no temperature. Leave it at 1.")
        return drawn(noise, units, like)(layer, replace(prior, distribution=prior.distribution.narrowed(temperature)))

    return choose


def given_or_central(codes: Mapping[int, Tensor], units: Units, like: Tensor) -> Choice:
    """Takes these layers' codes, each as [batch, *units], and in any other layer the draw for no noise."""
    count = len(next(iter(codes.values())))
    central = drawn(lambda _, columns: torch.zeros(count, 1, len(columns)), units, like)
    return lambda layer, prior: (
        (codes[layer][:, None], like.new_zeros(count, 1)) if layer in codes else central(layer, prior)
    )


def at_mean(layer: int, density: Density) -> tuple[Tensor, Tensor]:
    mean = density.centre()
    return mean, mean.new_zeros(mean.shape[:2])


def given(latents: Sequence[Tensor]) -> Choice:
    return lambda layer, density: (latents[layer], density.log_prob(latents[layer]))


def noise_columns(units: Sequence[int] | None, shape: Sequence[int]) -> np.ndarray:
    """Returns the columns of noise that belong to the kept units. In a latent map, a unit is a channel."""
    if units is None:
        return np.arange(math.prod(shape))
    if (places := math.prod(shape[1:])) == 1:
        return np.array(units)
    return (np.array(units)[:, None] * places + np.arange(places)).ravel()


def rng_noise(rng: np.random.Generator, batch: int) -> Noise:
    return lambda _, columns: torch.from_numpy(rng.standard_normal((batch, 1, len(columns))))


def total(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
