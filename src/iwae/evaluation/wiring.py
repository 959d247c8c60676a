"""Finding the linear layers that make and read a stochastic layer's units, in any networks, by watching them run."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from iwae.core.errors import IwaeError


class NotPrunable(IwaeError):
    """The networks' form, not the user's input, stands in the way of pruning."""


class Call(NamedTuple):
    linear: nn.Linear
    input: Tensor
    output: Tensor


def watch(network: nn.Module, inputs: Tensor) -> tuple[list[Tensor], list[Call]]:
    calls: list[Call] = []
    linears = [module for module in network.modules() if isinstance(module, nn.Linear)]
    handles = [
        linear.register_forward_hook(lambda m, args, out: calls.append(Call(m, args[0], out))) for linear in linears
    ]
    try:
        outputs = network(inputs)
    finally:
        for handle in handles:
            handle.remove()
    return [outputs] if isinstance(outputs, Tensor) else list(outputs), calls


def readers(network: nn.Module, h: Tensor) -> list[nn.Linear]:
    """The linear layers whose input is h itself."""
    found = [call.linear for call in watch(network, h)[1] if call.input.shape == h.shape and call.input.equal(h)]
    if not found:
        raise NotPrunable(f"{type(network).__name__} does not pass the latent units straight to a linear layer")
    return list(dict.fromkeys(found))


def makers(network: nn.Module, inputs: Tensor, keep: Tensor) -> dict[nn.Linear, Tensor]:
    """The linear layers that give each unit its own mean and log sigma, with the outputs that the kept units need."""
    outputs, calls = watch(network, inputs.clone().requires_grad_())
    found, per_unit = {}, 0
    for call in calls:
        width = call.output.shape[-1]
        if call.output.ndim == 2 and width in (len(keep), 2 * len(keep)):
            kept, removed = (_influence(call.output, outputs, units) for units in (keep, ~keep))
            if not (kept & removed).any() and removed.any():
                found[call.linear] = ~removed
                per_unit += width // len(keep)
    if per_unit != 2:
        raise NotPrunable(f"{type(network).__name__} does not take each unit's mean and log sigma from linear layers")
    return found


def _influence(columns: Tensor, outputs: list[Tensor], units: Tensor) -> Tensor:
    """Which of the columns reach these units of the outputs."""
    generator = torch.Generator().manual_seed(0)
    chosen = torch.cat([output[:, units] for output in outputs])
    probe = (chosen * (1 + torch.rand(chosen.shape, generator=generator)).to(chosen)).sum()
    (gradient,) = torch.autograd.grad(probe, columns, retain_graph=True, materialize_grads=True)
    return (gradient != 0).any(0)
