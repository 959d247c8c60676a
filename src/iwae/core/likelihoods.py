"""Observation models p(x | h): each turns a decoder's outputs into log-probabilities in the data's own units.

A NaN in x is a missing cell. The encoder sees a neutral value there, and the likelihood leaves it out.
"""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.core.errors import IwaeError
from iwae.core.normal import HALF_LOG_2PI, per_sample
from iwae.core.validation import check_choice

Outputs = Sequence[Tensor]
"""One [batch, k, *shape of x] tensor for each of the likelihood's heads."""

CELLS_AT_ONCE = 2**20


class Likelihood(nn.Module):
    name: ClassVar[str]
    heads: ClassVar[tuple[str, ...]]
    support: ClassVar[str]

    def __init__(self, features: int | None = None) -> None:
        """`features` is None for data that are not held in memory, from which no statistics are taken."""
        super().__init__()

    def adapt(self, train: Tensor, full_scale: float) -> Tensor:
        """Takes statistics from the training rows, and returns the first head's initial bias."""
        return torch.zeros(train.shape[1])

    def encoder_input(self, x: Tensor) -> Tensor:
        return x.nan_to_num(0.0)

    def log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        """[batch, k]"""
        x = x.unsqueeze(1)
        if not math.isnan(x.sum()):
            return per_sample(self.cell_log_prob(outputs, x))
        missing = x.isnan()
        return per_sample(self.cell_log_prob(outputs, x.masked_fill(missing, 0)).masked_fill(missing, 0))

    def check(self, x: Tensor, columns: Sequence[str] | None = None, rows: Sequence[int] | None = None) -> None:
        """Refuses values outside the support. `rows` are the examples' positions in their source."""
        x = x.reshape(len(x), -1)
        outside = ~(self.supports(x) | x.isnan())
        if outside.any():
            row, column = outside.nonzero()[0].tolist()
            where = repr(columns[column]) if columns else column + 1
            raise IwaeError(
                f"Example {(row if rows is None else rows[row]) + 1}, column {where}, holds {x[row, column].item():g}, "
                f"but the {self.name} likelihood takes only {self.support}. "
                "Correct the value, or use a likelihood that suits the data."
            )

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        raise NotImplementedError

    def supports(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def mean(self, outputs: Outputs) -> Tensor:
        raise NotImplementedError

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        raise NotImplementedError


class Bernoulli(Likelihood):
    name, heads, support = "bernoulli", ("logits",), "0 and 1"

    def adapt(self, train: Tensor, full_scale: float) -> Tensor:
        return (column_moments(train)[0] / full_scale).logit(eps=0.001).float()

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        return F.logsigmoid(outputs[0] * (2 * x - 1))

    def supports(self, x: Tensor) -> Tensor:
        return (x == 0) | (x == 1)

    def mean(self, outputs: Outputs) -> Tensor:
        return outputs[0].sigmoid()

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mean = self.mean(outputs)
        return _like(rng.random(mean.shape) < _array(mean), mean)


class Standardised(Likelihood):
    """Keeps each column's shift and scale, which travel in the checkpoint."""

    shift: Tensor
    scale: Tensor

    def __init__(self, features: int | None = None) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(features or 1))
        self.register_buffer("scale", torch.ones(features or 1))

    def transform(self, x: Tensor) -> Tensor:
        return x

    def adapt(self, train: Tensor, full_scale: float) -> Tensor:
        mean, deviation = column_moments(train, self.transform)
        self.shift.copy_(mean)
        self.scale.copy_(torch.where(deviation.float() > 0, deviation, 1.0))
        return torch.zeros(train.shape[1])

    def encoder_input(self, x: Tensor) -> Tensor:
        return ((self.transform(x) - self.shift) / self.scale).nan_to_num(0.0)


class Gaussian(Standardised):
    name, heads, support = "gaussian", ("mean", "log_sigma"), "finite numbers"
    MIN_SIGMA = 0.01  # In standard deviations of the column. Without it, a constant column's density has no bound.

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        sigma = outputs[1].exp() + self.MIN_SIGMA
        z = ((x - self.shift) / self.scale - outputs[0]) / sigma
        return -0.5 * z * z - sigma.log() - (self.scale.log() + HALF_LOG_2PI)

    def supports(self, x: Tensor) -> Tensor:
        return x.isfinite()

    def mean(self, outputs: Outputs) -> Tensor:
        return self.shift + self.scale * outputs[0]

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mean = self.mean(outputs)
        return mean + self.scale * (outputs[1].exp() + self.MIN_SIGMA) * _like(rng.standard_normal(mean.shape), mean)


class Discretised(Likelihood):
    """A logistic distribution cut into 256 levels. The two end levels take the tails."""

    name, heads, support = "discretised", ("mean", "log_scale"), "whole numbers from 0 to 255"
    CENTRE, SPREAD = 127.5, 64.0

    def adapt(self, train: Tensor, full_scale: float) -> Tensor:
        return ((column_moments(train)[0] - self.CENTRE) / self.SPREAD).float()

    def encoder_input(self, x: Tensor) -> Tensor:
        return ((x - self.CENTRE) / self.SPREAD).nan_to_num(0.0)

    def _location_and_scale(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """In levels. Outputs of zero give mid-grey with a scale of 16."""
        return self.CENTRE + self.SPREAD * outputs[0], 16 * outputs[1].exp() + 0.02

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        location, scale = self._location_and_scale(outputs)
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which does not cancel in the tails.
        below = F.logsigmoid((x + 0.5 - location) / scale) * (x < 255)
        above = F.logsigmoid((location - x + 0.5) / scale) * (x > 0)
        return below + above + (-torch.expm1(-1 / scale)).log() * ((x > 0) & (x < 255))

    def supports(self, x: Tensor) -> Tensor:
        return _is_count(x) & (x <= 255)

    def mean(self, outputs: Outputs) -> Tensor:
        """The location, clipped to the levels: strictly the median."""
        return self._location_and_scale(outputs)[0].clamp(0, 255)

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        location, scale = self._location_and_scale(outputs)
        return (location + scale * _like(rng.logistic(size=location.shape), location)).round().clamp(0, 255)


class NegativeBinomial(Standardised):
    """Counts with mean mu and variance mu + mu^2 / r. The encoder sees standardised log(1 + x)."""

    name, heads, support = "negative_binomial", ("log_mean", "log_dispersion"), "whole numbers from 0 up"

    def transform(self, x: Tensor) -> Tensor:
        return x.log1p()

    def adapt(self, train: Tensor, full_scale: float) -> Tensor:
        super().adapt(train, full_scale)
        return column_moments(train)[0].clamp(min=0.001).log().float()

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        # In float64, because the log-gamma terms of large counts nearly cancel.
        log_mu, log_r, x = outputs[0].double(), outputs[1].double().clamp(-20, 20), x.double()
        r = log_r.exp()
        ways = torch.lgamma(x + r) - torch.lgamma(r) - torch.lgamma(x + 1)
        return (ways + r * F.logsigmoid(log_r - log_mu) + x * F.logsigmoid(log_mu - log_r)).to(outputs[0].dtype)

    def supports(self, x: Tensor) -> Tensor:
        return _is_count(x)

    def mean(self, outputs: Outputs) -> Tensor:
        return outputs[0].exp()

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mu, r = _array(outputs[0].exp()), _array(outputs[1].clamp(-20, 20).exp())
        return _like(rng.poisson(rng.gamma(r, mu / r)), outputs[0])


class Categorical(Likelihood):
    """x holds class numbers. The logits have one more axis than x, the last, over the classes."""

    name, heads, support = "categorical", ("logits",), "class numbers from 0 up"

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        logits = outputs[0]
        if x.max() >= logits.shape[-1]:
            raise IwaeError(f"The data hold class {int(x.max())}, but the decoder gives {logits.shape[-1]} logits.")
        return logits.log_softmax(-1).gather(-1, x.long().expand(logits.shape[:-1]).unsqueeze(-1)).squeeze(-1)

    def supports(self, x: Tensor) -> Tensor:
        return _is_count(x)

    def mean(self, outputs: Outputs) -> Tensor:
        """The probability of each class."""
        return outputs[0].softmax(-1)

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        return (outputs[0] + _like(rng.gumbel(size=outputs[0].shape), outputs[0])).argmax(-1).to(outputs[0].dtype)


LIKELIHOODS = {kind.name: kind for kind in (Bernoulli, Gaussian, Discretised, NegativeBinomial, Categorical)}


def make_likelihood(name: str, features: int | None = None) -> Likelihood:
    check_choice("likelihood", name, list(LIKELIHOODS))
    return LIKELIHOODS[name](features)


def column_moments(values: Tensor, transform: Callable[[Tensor], Tensor] = lambda x: x) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation over the cells that are present, without a full float64 copy."""
    parts = values.split(math.ceil(CELLS_AT_ONCE / values.shape[1]))
    count, total, squares = torch.zeros(3, values.shape[1], dtype=torch.float64)
    for part in parts:
        count += (~part.isnan()).sum(0)
        total += transform(part.double()).nansum(0)
    mean = total / count.clamp(min=1)
    for part in parts:
        squares += (transform(part.double()) - mean).square().nansum(0)
    return mean, (squares / count.clamp(min=1)).sqrt()


def _is_count(x: Tensor) -> Tensor:
    return (x >= 0) & (x == x.round()) & x.isfinite()


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def _like(values: np.ndarray, other: Tensor) -> Tensor:
    return torch.from_numpy(values).to(other)
