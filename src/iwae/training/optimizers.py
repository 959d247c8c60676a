"""Optimisers. Their state lives in the run, under the parameters' names, so that every back end shares it."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from iwae.core.errors import IwaeError
from iwae.core.run import Run
from iwae.training.settings import Settings

BETAS = {"released_adam": (0.99, 0.999), "adam": (0.9, 0.999)}


class ReleasedAdam:
    """The authors' Adam. It steps with the moments from before this gradient, and its second moment starts at 1."""

    def __init__(self, parameters: Iterable[Tensor], **defaults: Any) -> None:
        self.param_groups = [{"params": list(parameters), **defaults}]
        self.state: dict[Tensor, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self) -> None:
        group = self.param_groups[0]
        b1, b2 = group["betas"]
        for theta in group["params"]:
            state, g = self.state[theta], theta.grad
            m, v, t = state["exp_avg"], state["exp_avg_sq"], int(state["step"]) + 1
            state["step"].fill_(t)
            theta.addcdiv_(m, v.sqrt().add_(group["eps"]), value=-group["lr"] * math.sqrt(1 - b2**t) / (1 - b1**t))
            if group["weight_decay"]:
                g.add_(theta, alpha=group["weight_decay"])
            m.lerp_(g, 1 - b1)
            v.mul_(b2).addcmul_(g, g, value=1 - b2)


def hyperparameters(settings: Settings, lr: float) -> dict[str, Any]:
    common = {"lr": lr, "weight_decay": settings.weight_decay}
    if settings.optimizer in BETAS:
        return common | {"betas": BETAS[settings.optimizer], "eps": settings.eps}
    return common | {"momentum": settings.momentum} | ({"eps": settings.eps} if settings.optimizer == "rmsprop" else {})


def trainable(run: Run) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in run.model.named_parameters() if parameter.requires_grad}


def prepare_state(run: Run, settings: Settings) -> None:
    """Creates the slots that the run lacks, and moves the others to their parameters."""
    previous = run.settings.get("optimizer")
    if run.optimizer_state and previous != settings.optimizer:
        raise IwaeError(
            f"This run holds the state of the optimiser {previous}, so it cannot go on with {settings.optimizer}. "
            "Keep the optimiser, or pass run.model to start a new one from these weights."
        )
    if not trainable(run):
        raise IwaeError("The model has no trainable parameters. Set requires_grad on those that should learn.")
    for name, parameter in trainable(run).items():
        for slot, start in _slots(settings).items():
            stored = run.optimizer_state.get(f"{name}/{slot}")
            value = torch.full_like(parameter, start) if stored is None else stored.to(parameter)
            run.optimizer_state[f"{name}/{slot}"] = value.detach()


def build_optimizer(run: Run, settings: Settings) -> Any:
    """An optimiser that updates `run.optimizer_state` in place."""
    parameters = trainable(run)
    kind = {"released_adam": ReleasedAdam, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}.get(
        settings.optimizer, torch.optim.RMSprop
    )
    fused = settings.optimizer == "adam"
    optimizer = kind(parameters.values(), **hyperparameters(settings, 0.0), **({"fused": True} if fused else {}))
    for name, parameter in parameters.items():
        state = {slot: run.optimizer_state[f"{name}/{slot}"] for slot in _slots(settings)}
        step = torch.tensor(float(run.step), device=parameter.device) if fused else torch.tensor(run.step)
        optimizer.state[parameter] = state | {"step": step}
    return optimizer


def _slots(settings: Settings) -> dict[str, float]:
    if settings.optimizer in BETAS:
        return {"exp_avg": 0.0, "exp_avg_sq": 1.0 if settings.optimizer == "released_adam" else 0.0}
    return {"momentum_buffer": 0.0} | ({"square_avg": 0.0} if settings.optimizer == "rmsprop" else {})
