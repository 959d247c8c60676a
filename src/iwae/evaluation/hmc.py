"""Hamiltonian Monte Carlo on the tempered target N(noise) w(noise)^beta."""

from typing import NamedTuple

import torch
from torch import Tensor

from iwae.core import streams
from iwae.evaluation.whitened import Whitened


class Point(NamedTuple):
    noise: Tensor  # [batch, chains, units]
    log_w: Tensor  # [batch, chains]
    gradient: Tensor  # of log w

    @classmethod
    def at(cls, target: Whitened, noise: Tensor) -> "Point":
        return cls(noise, *target.with_gradient(noise))


def transition(
    target: Whitened, start: Point, beta: float, step_size: Tensor, leapfrog: int, key: int, chains: range
) -> tuple[Point, Tensor]:
    """Leaves the target invariant. `step_size` is [batch]. Also returns each chain's chance of acceptance."""

    def energy(point: Point, momentum: Tensor) -> Tensor:
        return 0.5 * (point.noise.square() + momentum.square()).sum(2) - beta * point.log_w

    def force(point: Point) -> Tensor:
        return beta * point.gradient - point.noise

    first_momentum = target.normal(streams.stream(key, "momentum"), chains)
    coin, jitter = target.uniform(streams.stream(key, "acceptance"), chains, 2).unbind(2)
    step = (step_size[:, None] * (0.5 + jitter)).unsqueeze(2)  # a fixed path length can resonate with the target
    point, momentum = start, first_momentum
    for _ in range(leapfrog):
        momentum = momentum + 0.5 * step * force(point)
        point = Point.at(target, point.noise + step * momentum)
        momentum = momentum + 0.5 * step * force(point)
    chance = (energy(start, first_momentum) - energy(point, momentum)).clamp(max=0).exp().nan_to_num(0.0)
    accepted = coin < chance
    noise, gradient = (torch.where(accepted[..., None], point[i], start[i]) for i in (0, 2))
    return Point(noise, torch.where(accepted, point.log_w, start.log_w), gradient), chance
