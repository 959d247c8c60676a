"""From a gradient to new weights: clipping, warm-up, and the optimiser's step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from iwae.models.run import Run
from iwae.training.optimizers.building import USUAL_NORM, build_optimizer, trainable
from iwae.training.optimizers.own import OwnOptimizer
from iwae.training.optimizers.released_adam import ReleasedAdam
from iwae.training.settings import Settings

USUAL_NORM_RATE = 0.02
STEPS_BETWEEN_FLUSHES = 100


class Stepper:
    """Updates one run's weights from their gradients."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings, self.parameters = run, settings, list(trainable(run).values())
        self.own = OwnOptimizer(run, settings.optimizer, self.parameters) if callable(settings.optimizer) else None
        self.optimizer = None if self.own else build_optimizer(run, settings)

    @property
    def capturable(self) -> bool:
        """Whether a CUDA graph can hold its update."""
        return self.settings.optimizer in ("released_adam", "adam", "adamw")

    @property
    def needs_closure(self) -> bool:
        """Whether it differentiates several times in a step, as L-BFGS does."""
        return self.own is not None and self.own.needs_closure

    def step(self, differentiate: Callable[[], Any], hyperparameters: dict[str, Any], *arguments: Any) -> None:
        """Updates the weights once. `differentiate` sets the gradients, and returns the loss."""

        def clipped() -> Any:
            loss = differentiate()
            for parameter in self.parameters:
                if parameter.grad is None:  # unused in this batch; its moments still count the step
                    parameter.grad = torch.zeros_like(parameter)
            if self.settings.clip_norm or self.settings.clip_spikes:
                self._clip()
            return loss

        lr = hyperparameters["lr"] * min(1, (self.run.step + 1) / (self.settings.warmup_steps or 1))
        if self.optimizer is not None:
            clipped()
            self.optimizer.param_groups[0].update(hyperparameters, lr=lr)
            self.optimizer.step(*arguments)
        elif self.own is not None:
            self.own.step(clipped, lr)

    def store(self) -> None:
        """Brings the run's record of the optimiser up to date."""
        if self.own is not None:
            self.own.store()
        elif isinstance(self.optimizer, ReleasedAdam):
            self.optimizer.settle()

    def flush_denormals(self) -> None:
        """Now and then zeroes the moments that have decayed to denormals, with which a CPU is slow."""
        if self.run.step % STEPS_BETWEEN_FLUSHES == 0 and self.own is None and self.parameters[0].is_cpu:
            self.store()
            for moment in self.run.optimizer_state.values():
                moment.masked_fill_(moment.abs() < 1e-30, 0)

    def _clip(self) -> None:
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        limit = torch.full_like(norm, self.settings.clip_norm or torch.inf)
        if self.settings.clip_spikes:
            usual: Tensor = self.run.optimizer_state[USUAL_NORM]
            usual.copy_(torch.where(usual > 0, usual, norm))
            limit = limit.minimum(self.settings.clip_spikes * usual)
            usual.lerp_(norm.minimum(limit), USUAL_NORM_RATE)
        torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
