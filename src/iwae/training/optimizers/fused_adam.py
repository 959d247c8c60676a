"""Adam through PyTorch's one-pass kernel, without the `Optimizer` around it.

On a CPU that wrapper takes as long as the kernel does for a small network, and a second to import the compiler.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


class CpuAdam:
    """Adam, or AdamW if the weight decay is `decoupled`. It updates the moments in place."""

    def __init__(
        self, theta: list[Tensor], m: list[Tensor], v: list[Tensor], finished_steps: int, decoupled: bool
    ) -> None:
        self.theta, self.m, self.v, self.decoupled = theta, m, v, decoupled
        self.t = torch.tensor(float(finished_steps))
        self.param_groups: list[dict[str, Any]] = [{}]

    def step(self) -> None:
        gradients: list[Any] = [parameter.grad for parameter in self.theta]
        counts = [self.t.add_(1)] * len(self.theta)
        adam_step(self.theta, gradients, self.m, self.v, counts, self.param_groups[0], self.decoupled)


@torch.no_grad()
def adam_step(
    theta: list[Tensor],
    gradients: list[Tensor],
    m: list[Tensor],
    v: list[Tensor],
    counts: list[Tensor],
    group: Mapping[str, Any],
    decoupled: bool = False,
) -> None:
    """Takes one step, with the bias correction for so many. Other devices than the CPU add one to `counts` first."""
    values: dict[str, Any] = {name: group[name] for name in ("lr", "eps", "weight_decay")}
    values |= {"beta1": group["betas"][0], "beta2": group["betas"][1], "amsgrad": False, "maximize": False}
    if theta[0].is_cpu:
        (torch._fused_adamw_ if decoupled else torch._fused_adam_)(theta, gradients, m, v, [], counts, **values)
    else:  # there the tensors have to be grouped by their type
        adam(theta, gradients, m, v, [], counts, fused=True, decoupled_weight_decay=decoupled, **values)
