"""Hamiltonian Monte Carlo on the tempered target q(u) w(u)^beta."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from iwae.base import streams
from iwae.evaluation.target import Target


class Point(NamedTuple):
    coordinates: Tensor  # [batch, chains, units]
    log_w: Tensor  # [batch, chains]
    log_q: Tensor
    w_gradient: Tensor  # of log w
    q_gradient: Tensor

    @classmethod
    def at(cls, target: Target, coordinates: Tensor) -> "Point":
        with torch.enable_grad(), _unvalidated():
            u = coordinates.detach().requires_grad_()
            log_w, log_q = target.at(u)
            q_gradient = -coordinates if target.whitened else torch.autograd.grad(log_q.sum(), u, retain_graph=True)[0]
            return cls(coordinates, log_w.detach(), log_q.detach(), torch.autograd.grad(log_w.sum(), u)[0], q_gradient)


def transition(
    target: Target, start: Point, beta: float, step_size: Tensor, leapfrog: int, key: int, chains: range
) -> tuple[Point, Tensor]:
    """Leaves the target invariant. `step_size` is [batch]. Also returns each chain's chance of acceptance."""

    def energy(point: Point, momentum: Tensor) -> Tensor:
        return 0.5 * momentum.square().sum(2) - point.log_q - beta * point.log_w

    def force(point: Point) -> Tensor:
        return beta * point.w_gradient + point.q_gradient

    first_momentum = target.normal(streams.stream(key, "momentum"), chains)
    coin, jitter = target.uniform(streams.stream(key, "acceptance"), chains, 2).unbind(2)
    step = (step_size[:, None] * (0.5 + jitter)).unsqueeze(2)  # a fixed path length can resonate with the target
    point, momentum = start, first_momentum
    for _ in range(leapfrog):
        momentum = momentum + 0.5 * step * force(point)
        point = Point.at(target, point.coordinates + step * momentum)
        momentum = momentum + 0.5 * step * force(point)
    chance = (energy(start, first_momentum) - energy(point, momentum)).clamp(max=0).exp().nan_to_num(0.0)
    accepted = coin < chance
    parts = zip(point, start, strict=True)
    return Point(*(new.where(accepted.view(*coin.shape, *[1] * (new.ndim - 2)), old) for new, old in parts)), chance


@contextmanager
def _unvalidated() -> Iterator[None]:
    """A trajectory that flies off is rejected, and is no error."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
