"""The authors' Adam. It steps with the moments from before this gradient, and its second moment starts at 1."""

from typing import Any

import torch
from torch import Tensor

from iwae.training.optimizers.fused_adam import adam_step


class ReleasedAdam:
    """The usual Adam on the gradient of the step before. So on the CPU each gradient waits for the next step.

    The moments are whole only after `settle`.
    """

    def __init__(self, theta: list[Tensor], m: list[Tensor], v: list[Tensor], finished_steps: int) -> None:
        self.theta, self.m, self.v, self.on_cpu = theta, m, v, theta[0].is_cpu
        # A device counts for itself, so that a CUDA graph can replay the step.
        self.t: Any = finished_steps if self.on_cpu else theta[0].new_full((), finished_steps)
        self.param_groups: list[dict[str, Any]] = [{}]
        self.saturated = [torch.tensor(1e30, device=theta[0].device) for _ in theta]  # counts with no bias correction
        # The nearest beta to 1, which leaves its moment as it is. CUDA and MPS hold betas in the weights' own type.
        self.unchanged = 1 - torch.finfo(torch.float64 if self.on_cpu else theta[0].dtype).eps / 2
        self.rounds = not self.on_cpu or theta[0].dtype == torch.float64  # whether that beta moves a last bit
        self.waiting: list[Any] | None = None

    def step(self) -> None:
        group = self.param_groups[0]
        b1, b2 = group["betas"]
        self.t += 1
        power: Any = pow if self.on_cpu else torch.pow
        rate = group["lr"] * (1 - power(b2, self.t)) ** 0.5 / (1 - power(b1, self.t))
        if self.waiting is None:
            self._usual_adam(self.m, rate, self.unchanged, self.unchanged, 0.0)  # theta -= rate m / (sqrt(v) + eps)
        else:
            self._usual_adam(self.waiting, rate, b1, b2, group["weight_decay"])
        self.waiting = [parameter.grad for parameter in self.theta]
        if self.rounds:  # else the bits would depend on when `settle` is called
            self.settle()

    def settle(self) -> None:
        """The moments take in the waiting gradient."""
        if self.waiting is not None:
            group = self.param_groups[0]
            self._usual_adam(self.waiting, 0.0, group["betas"][0], group["betas"][1], group["weight_decay"])
            self.waiting = None

    def _usual_adam(self, g: list[Any], lr: Any, b1: float, b2: float, decay: float) -> None:
        group = self.param_groups[0] | {"lr": lr, "betas": (b1, b2), "weight_decay": decay}
        adam_step(self.theta, g, self.m, self.v, self.saturated, group)
