"""The diagonal Gaussian of every stochastic layer."""

import math
from typing import NamedTuple

from torch import Tensor

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Normal(NamedTuple):
    """Both fields are [batch, 1 or k, *units]."""

    mean: Tensor
    log_sigma: Tensor

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """h = mean + sigma * noise, and log N(h) as [batch, k]."""
        h = self.mean.addcmul(self.log_sigma.exp(), noise)
        return h, standard_log_prob(noise) - per_sample(self.log_sigma)

    def log_prob(self, h: Tensor) -> Tensor:
        return standard_log_prob((h - self.mean) * (-self.log_sigma).exp()) - per_sample(self.log_sigma)


def standard_log_prob(h: Tensor) -> Tensor:
    return -0.5 * per_sample(h * h) - HALF_LOG_2PI * math.prod(h.shape[2:])


def per_sample(values: Tensor) -> Tensor:
    """[batch, k, ...] -> [batch, k]"""
    return values.flatten(2).sum(-1)
