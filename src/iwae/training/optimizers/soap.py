"""SOAP (Vyas and others, 2024): Adam, run in the eigenvectors of each layer's gradient covariance.

There the coordinates are nearly uncorrelated, so Adam's scaling undoes much more of the curvature.
"""

import math
from collections.abc import Mapping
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


class Stack:
    """Layers of one shape, which step together in batched products: on a CPU, small operations are mostly overhead.

    Each layer's entries in `state` become views of the stack's tensors, whose first axis runs over the layers.
    """

    def __init__(self, layers: list[Layer], state: dict[str, Tensor], rotating_in: torch.dtype | None) -> None:
        self.rate_factor, self.tensors = layers[0].rate_factor, [own for layer in layers for own in layer.tensors]

        def stacked(slot: str) -> Tensor:
            keys = [f"{layer.name}/{slot}" for layer in layers]
            whole = torch.stack([state[key] for key in keys])
            state.update(zip(keys, whole, strict=True))
            return whole

        self.m, self.v = stacked("exp_avg"), stacked("exp_avg_sq")
        self.covariances = {side: stacked(f"{SIDES[side]}_covariance") for side in layers[0].rotated}
        self.bases = {side: stacked(f"{SIDES[side]}_basis") for side in layers[0].rotated}
        self.dtype = rotating_in if rotating_in and self.bases else self.m.dtype
        self.rotations = {side: basis.to(self.dtype) for side, basis in self.bases.items()}
        self.work = torch.empty_like(self.m)  # holds the gradient, and then the direction of the step
        self.parts = [  # the place of each tensor in it
            part.view(tensor.shape)
            for layer, matrix in zip(layers, self.work, strict=True)
            for tensor, part in zip(layer.tensors, matrix.split(layer.widths, 1), strict=True)
        ]

    @torch.no_grad()
    def step(self, t: int, group: Mapping[str, Any]) -> None:
        """Takes step `t`, counted from 1. The moments are kept in the rotated coordinates."""
        g, (b1, b2) = self.work, group["betas"]
        gradients: list[Any] = [tensor.grad for tensor in self.tensors]
        torch._foreach_copy_(self.parts, gradients)
        if group["weight_decay"]:
            torch._foreach_add_(self.parts, self.tensors, alpha=group["weight_decay"])
        for side in self.bases:
            self._follow_gradient(side, t)

        self._rotate(into_basis=True)
        self.m.lerp_(g, 1 - b1)
        self.v.lerp_(g.square_(), 1 - b2)
        root = math.sqrt(1 - b2**t)
        torch.div(self.m, torch.sqrt(self.v, out=g).add_(group["eps"] * root), out=g)
        self._rotate(into_basis=False)
        torch._foreach_add_(self.tensors, self.parts, alpha=-group["lr"] * self.rate_factor * root / (1 - b1**t))

    def _rotate(self, into_basis: bool) -> None:
        matrix = self.work.to(self.dtype)
        for side, basis in self.rotations.items():
            matrix = _along(side, basis.mT if into_basis else basis, matrix)
        self.work.copy_(matrix)

    def _follow_gradient(self, side: int, t: int) -> None:
        """Updates one side's covariance and basis when they are due, which is more often in the first steps."""
        early, covariance, basis = t < BASIS_EVERY, self.covariances[side], self.bases[side]
        if early or t % COVARIANCE_EVERY == 0:
            vectors = self.work if side == 0 else self.work.mT
            covariance.lerp_(vectors @ vectors.mT, 1 - COVARIANCE_DECAY)
        if (early and t.bit_count() == 1) or t % BASIS_EVERY == 0:
            if not covariance.isfinite().all():
                raise DivergedError(t)
            scaled = covariance / (covariance.diagonal(0, 1, 2).mean(1)[:, None, None] + 1e-30)
            scaled.diagonal(0, 1, 2).add_(1e-6)  # eigh can fail on many exact zeros
            new = torch.linalg.eigh(scaled.cpu()).eigenvectors.to(scaled)  # Apple's GPUs have no eigh
            change = new.mT @ basis
            self.rotations[side] = basis.copy_(new).to(self.dtype)
            self.m.copy_(_along(side, change, self.m))
            self.v.copy_(_along(side, change.square(), self.v))  # exact for uncorrelated coordinates
            for moment in (self.m, self.v):  # else they decay to denormals, which are slow
                moment.masked_fill_(moment.abs() < 1e-30, 0)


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
        self, parameters: Mapping[str, Tensor], state: dict[str, Tensor], finished_steps: int, bf16: bool = False
    ) -> None:
        alike: dict[Any, list[Layer]] = {}
        for layer in layers_of(parameters):
            alike.setdefault((layer.shape, *layer.rotated, layer.rate_factor), []).append(layer)
        self.stacks = [Stack(layers, state, torch.bfloat16 if bf16 else None) for layers in alike.values()]
        self.stacks.sort(key=lambda stack: -stack.work.numel())  # to balance threads
        self.t = finished_steps
        self.param_groups: list[dict[str, Any]] = [{}]

    def step(self, spread: Spread = map) -> None:
        self.t += 1
        list(spread(lambda stack: stack.step(self.t, self.param_groups[0]), self.stacks))


def _along(side: int, transform: Tensor, matrices: Tensor) -> Tensor:
    return transform @ matrices if side == 0 else matrices @ transform.mT
