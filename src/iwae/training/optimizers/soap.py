"""SOAP (Vyas and others, 2024): Adam, run in the eigenvectors of each layer's gradient covariance.

There the coordinates are nearly uncorrelated, so Adam's scaling undoes much more of the curvature.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from iwae.base.errors import DivergedError
from iwae.training.threads import Spread

WIDEST_ROTATED = 300  # a wider side costs more time than it saves
COVARIANCE_DECAY = 0.97
COVARIANCE_EVERY, BASIS_EVERY = 4, 48  # steps
SIDES = ("outputs", "inputs")


class Layer:
    """A weight as a matrix [outputs, inputs], with its bias as one more input. Any other tensor is a single column."""

    def __init__(self, name: str, tensors: list[Tensor]) -> None:
        self.name, self.tensors = name, tensors
        self.rows = len(tensors[0]) if tensors[0].ndim else 1
        self.widths = [tensor.numel() // self.rows for tensor in tensors]
        self.shape = self.rows, sum(self.widths)
        is_matrix = tensors[0].ndim > 1
        self.rotated = [side for side in (0, 1) if is_matrix and self.shape[side] <= WIDEST_ROTATED]
        # With this factor a step changes the outputs of wide and of narrow layers about equally.
        self.rate_factor = math.sqrt(self.rows / self.shape[1]) if is_matrix else 1.0

    def fresh_state(self) -> dict[str, Tensor]:
        like = self.tensors[0]
        state = {"exp_avg": like.new_zeros(self.shape), "exp_avg_sq": like.new_zeros(self.shape)}
        for side in self.rotated:
            size = self.shape[side]
            state[f"{SIDES[side]}_covariance"] = like.new_zeros(size, size)
            state[f"{SIDES[side]}_basis"] = torch.eye(size).to(like)
        return {f"{self.name}/{slot}": value for slot, value in state.items()}

    def step(
        self, state: Mapping[str, Tensor], t: int, group: Mapping[str, Any], rotating_in: torch.dtype | None
    ) -> None:
        """Takes step `t`, counted from 1. The moments are kept in the rotated coordinates."""
        m, v, (b1, b2) = state[f"{self.name}/exp_avg"], state[f"{self.name}/exp_avg_sq"], group["betas"]
        g = self._joined(tensor.grad for tensor in self.tensors)
        if group["weight_decay"]:
            g.add_(self._joined(tensor.detach() for tensor in self.tensors), alpha=group["weight_decay"])
        bases = {side: state[f"{self.name}/{SIDES[side]}_basis"] for side in self.rotated}
        for side, basis in bases.items():
            _follow_gradient(g, side, state[f"{self.name}/{SIDES[side]}_covariance"], basis, m, v, t)

        for side, basis in bases.items():
            g = _along(side, basis.T, g, rotating_in)
        m.lerp_(g, 1 - b1)
        v.mul_(b2).addcmul_(g, g, value=1 - b2)
        root = math.sqrt(1 - b2**t)
        direction = torch.div(m, torch.sqrt(v, out=g).add_(group["eps"] * root), out=g)
        for side, basis in bases.items():
            direction = _along(side, basis, direction, rotating_in)

        rate = group["lr"] * self.rate_factor * root / (1 - b1**t)
        for tensor, part in zip(self.tensors, direction.split(self.widths, 1), strict=True):
            tensor.detach().sub_(part.reshape(tensor.shape), alpha=rate)

    def _joined(self, tensors: Iterable[Any]) -> Tensor:
        return torch.cat([tensor.reshape(self.rows, -1) for tensor in tensors], 1)


def layers_of(parameters: Mapping[str, Tensor]) -> list[Layer]:
    left, layers = dict(parameters), []
    for name, weight in parameters.items():
        bias = name.removesuffix("weight") + "bias"
        if weight.ndim > 1 and name.endswith("weight") and bias in left and left[bias].shape == weight.shape[:1]:
            layers.append(Layer(name, [left.pop(name), left.pop(bias)]))
    return layers + [Layer(name, [tensor]) for name, tensor in left.items() if tensor.numel()]


class Soap:
    """Updates `state` in place. It holds each layer's `fresh_state`."""

    def __init__(
        self, parameters: Mapping[str, Tensor], state: Mapping[str, Tensor], finished_steps: int, bf16: bool = False
    ) -> None:
        self.layers = sorted(layers_of(parameters), key=lambda layer: -math.prod(layer.shape))  # to balance threads
        self.state, self.t, self.rotating_in = state, finished_steps, torch.bfloat16 if bf16 else None
        self.param_groups: list[dict[str, Any]] = [{}]

    def step(self, spread: Spread = map) -> None:
        self.t += 1
        list(spread(lambda layer: layer.step(self.state, self.t, self.param_groups[0], self.rotating_in), self.layers))


def _follow_gradient(g: Tensor, side: int, covariance: Tensor, basis: Tensor, m: Tensor, v: Tensor, t: int) -> None:
    """Updates one side's covariance and basis when they are due, which is more often in the first steps."""
    early = t < BASIS_EVERY
    if early or t % COVARIANCE_EVERY == 0:
        vectors = g if side == 0 else g.T
        covariance.addmm_(vectors, vectors.T, beta=COVARIANCE_DECAY, alpha=1 - COVARIANCE_DECAY)
    if (early and t.bit_count() == 1) or t % BASIS_EVERY == 0:
        if not covariance.isfinite().all():
            raise DivergedError(t)
        scaled = covariance / (covariance.diagonal().mean() + 1e-30)
        scaled.diagonal().add_(1e-6)  # eigh can fail on many exact zeros
        new = torch.linalg.eigh(scaled.cpu()).eigenvectors.to(scaled)  # Apple's GPUs have no eigh
        change = new.T @ basis
        basis.copy_(new)
        m.copy_(_along(side, change, m))
        v.copy_(_along(side, change.square(), v))  # exact for uncorrelated coordinates
        for moment in (m, v):  # else they decay to denormals, which are slow
            moment.masked_fill_(moment.abs() < 1e-30, 0)


def _along(side: int, transform: Tensor, matrix: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if dtype is not None:
        return _along(side, transform.to(dtype), matrix.to(dtype)).to(matrix.dtype)
    return transform @ matrix if side == 0 else matrix @ transform.T
