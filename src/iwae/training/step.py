"""The one training step in PyTorch: from a batch and its random numbers to a loss.

It is a function of tensors alone, so anything can wrap it for any model: `vmap` for a pack of runs and `torch.compile`
here, and DistributedDataParallel and a CUDA graph in `reference.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base.errors import IwaeError
from iwae.models.run import Run
from iwae.models.trace import Noise
from iwae.objectives import Coefficients, coefficients
from iwae.training.settings import WEIGHING, Settings
from iwae.training.surrogate import Surrogate, Valve, surrogate

Inputs = dict[str, Tensor]
"""x, a batch's `draws` and, for some models, `condition` and the recurrent `state`."""


class Loss(nn.Module):
    """The surrogate of one run. `weighings` are the objectives among which the input `weighing` chooses, in a pack."""

    def __init__(self, run: Run, settings: Settings, valve: Valve, weighings: Sequence[Settings] = ()) -> None:
        super().__init__()
        self.model, self.objective = run.model, run.objective
        self.settings, self.valve, self.weighings = settings, valve, weighings

    def forward(self, inputs: Inputs, kl_weight: float, noise: Noise | None = None) -> tuple[Surrogate, Tensor | None]:
        """Returns the surrogate, and the state to carry on. `noise` serves where the inputs bring none."""
        x, settings = inputs["x"], self.settings

        def weigh(log_w: Tensor, _: Settings, kl_weight: float) -> Coefficients:
            if len(self.weighings) < 2:
                return coefficients(log_w, settings, kl_weight)
            each = [coefficients(log_w, own, kl_weight) for own in self.weighings]
            p, q = (torch.stack(side, 2) @ inputs["weighing"] for side in zip(*each, strict=True))
            return Coefficients(p, p if each[0].q is each[0].p else q)

        noise = noise or (lambda layer, _: inputs[f"noise{layer}"])
        with torch.autocast(x.device.type, torch.bfloat16) if settings.precision == "bf16" else nullcontext():
            context, state = self.model.observe(inputs.get("condition"), inputs.get("state"))
            offsets, hidden = inputs.get("offsets"), inputs.get("hidden")
            found = surrogate(self.model, x, noise, settings, self.valve, context, offsets, kl_weight, hidden, weigh)
        return found, None if state is None else state.detach()


class Step(nn.Module):
    """The loss of one run, or of a pack. It is a module, because DistributedDataParallel wraps a forward pass."""

    def __init__(self, runs: Sequence[Run], settings: Sequence[Settings]) -> None:
        super().__init__()
        self.settings, self.valve = settings[0], Valve()
        kinds = [tuple(own.stored()[name] for name in WEIGHING) if own.formula else () for own in settings]
        weighings = dict(zip(kinds, settings, strict=True))
        self.losses = nn.ModuleList(
            Loss(run, own, self.valve, list(weighings.values())) for run, own in zip(runs, settings, strict=True)
        )
        self.weighing = runs[0].model.like.new_tensor([[kind == own for kind in weighings] for own in kinds])
        self.learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        self.loss: Callable[..., Any] = self.losses[0].forward if len(runs) == 1 else self._packed
        self.compiled = torch.compile(self.loss, dynamic=False) if self.settings.compile else None
        self.has_compiled = False

    def forward(self, inputs: Inputs, step: int, noise: Noise | None = None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Returns the loss summed over all examples, each run's summed bound, and the state to carry on.

        For a pack, each input has a first axis over the runs.
        """
        # Every new KL weight would be compiled anew.
        loss = self._compiled if self.compiled and self.settings.kl_weight_settled(step) else self.loss
        found, state = loss(inputs, self.settings.kl_weight_at(step), noise)
        value = found.value.sum()
        if found.direct.requires_grad:
            value = value + self.valve.holding_latents(found.direct.sum(), self.learning)
        return -value, found.bound.sum(-1).reshape(-1), state

    def _packed(self, inputs: Inputs, kl_weight: float, _: Noise | None) -> tuple[Surrogate, None]:
        """The runs' own parameters are stacked, so each run keeps its gradients, optimiser and checkpoint."""
        each = [dict(loss.named_parameters()) for loss in self.losses]
        stacked = {name: torch.stack([own[name] for own in each]) for name in each[0]}

        def one_run(parameters: Inputs, own: Inputs) -> Surrogate:
            return torch.func.functional_call(self.losses[0], parameters, (own, kl_weight))[0]

        return torch.vmap(one_run)(stacked, inputs | {"weighing": self.weighing}), None

    def _compiled(self, inputs: Inputs, kl_weight: float, noise: Noise | None) -> Any:
        assert self.compiled is not None
        try:
            result = self.compiled(inputs, kl_weight, noise and torch.compiler.disable(noise))
        except Exception as error:
            if self.has_compiled or isinstance(error, IwaeError):
                raise
            cause = " ".join(str(error).strip().partition("\n\n")[0].split())
            raise IwaeError(f"torch.compile failed ({cause}). Leave compile unset to train without it.") from error
        self.has_compiled = True
        return result
