"""Optimisers. Their state lives in the run, under the parameters' names, so that every back end shares it."""

import math
from typing import Any

import torch
from torch import Tensor

from iwae.core.errors import IwaeError
from iwae.core.run import Run
from iwae.training.settings import Settings
from iwae.training.soap import Soap, layers_of

BETAS = {"released_adam": (0.99, 0.999), "adam": (0.9, 0.999), "soap": (0.95, 0.99)}
UNCHANGED = 1 - 2.0**-53  # a beta that leaves its moment as it is


class ReleasedAdam:
    """The authors' Adam. It steps with the moments from before this gradient, and its second moment starts at 1."""

    def __init__(self, theta: list[Tensor], m: list[Tensor], v: list[Tensor], finished_steps: int) -> None:
        self.theta, self.m, self.v, self.t = theta, m, v, finished_steps
        self.param_groups: list[dict[str, Any]] = [{}]
        self.saturated = [torch.tensor(1e30, device=theta[0].device)] * len(theta)  # a count with no bias correction

    @torch.no_grad()
    def step(self) -> None:
        group, g = self.param_groups[0], [parameter.grad for parameter in self.theta]
        b1, b2 = group["betas"]
        self.t += 1
        # theta -= lr sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + eps)
        self._usual_adam(self.m, group["lr"] * math.sqrt(1 - b2**self.t) / (1 - b1**self.t), UNCHANGED, UNCHANGED, 0.0)
        # m = b1 m + (1 - b1) g, and v = b2 v + (1 - b2) g^2
        self._usual_adam(g, 0.0, b1, b2, group["weight_decay"])

    def _usual_adam(self, g: list[Any], lr: float, b1: float, b2: float, weight_decay: float) -> None:
        """PyTorch's one-pass kernel does either half in a third of the time that separate operations take."""
        options = {
            "eps": self.param_groups[0]["eps"],
            "weight_decay": weight_decay,
            "amsgrad": False,
            "maximize": False,
        }
        torch._fused_adam_(self.theta, g, self.m, self.v, [], self.saturated, lr=lr, beta1=b1, beta2=b2, **options)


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
    for key, fresh in _fresh_state(trainable(run), settings).items():
        stored = run.optimizer_state.get(key, fresh)
        if stored.shape != fresh.shape:
            raise IwaeError(
                f"The optimiser's {key} is {list(stored.shape)}, but the parameters need {list(fresh.shape)}. "
                "Train the same parameters as before, or pass run.model to start a new optimiser."
            )
        run.optimizer_state[key] = stored.to(fresh).detach()


def build_optimizer(run: Run, settings: Settings) -> Any:
    """An optimiser that updates `run.optimizer_state` in place."""
    parameters = trainable(run)
    if settings.optimizer == "soap":
        return Soap(parameters, run.optimizer_state, run.step)
    if settings.optimizer == "released_adam":
        m, v = ([run.optimizer_state[f"{name}/{slot}"] for name in parameters] for slot in _slots(settings))
        return ReleasedAdam(list(parameters.values()), m, v, run.step)
    kind = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop}[settings.optimizer]
    fused = settings.optimizer == "adam"
    optimizer = kind(parameters.values(), **hyperparameters(settings, 0.0), **({"fused": True} if fused else {}))
    for name, parameter in parameters.items():
        state = {slot: run.optimizer_state[f"{name}/{slot}"] for slot in _slots(settings)}
        step = torch.tensor(float(run.step), device=parameter.device) if fused else torch.tensor(run.step)
        optimizer.state[parameter] = state | {"step": step}
    return optimizer


def _fresh_state(parameters: dict[str, Tensor], settings: Settings) -> dict[str, Tensor]:
    if settings.optimizer == "soap":
        return {key: value for layer in layers_of(parameters) for key, value in layer.fresh_state().items()}
    return {
        f"{name}/{slot}": torch.full_like(parameter, start)
        for name, parameter in parameters.items()
        for slot, start in _slots(settings).items()
    }


def _slots(settings: Settings) -> dict[str, float]:
    if settings.optimizer in BETAS:
        return {"exp_avg": 0.0, "exp_avg_sq": 1.0 if settings.optimizer == "released_adam" else 0.0}
    return {"momentum_buffer": 0.0} | ({"square_avg": 0.0} if settings.optimizer == "rmsprop" else {})
