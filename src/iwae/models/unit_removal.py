"""Removing units from the linear layers that make and read them, which are found by watching the networks run."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from iwae.base.errors import NotPrunable


class Call(NamedTuple):
    linear: nn.Linear
    input: Tensor
    output: Tensor


def shrink_inputs(network: nn.Module, h: Tensor, keep: Tensor) -> None:
    """Removes units from the linear layers that read them.

    In `h`, the units to remove are at the values at which they are held.
    """
    expected = watch(network, h)[0]
    for linear in readers(network, h):
        if linear.bias is None:
            raise NotPrunable(f"a linear layer of {type(network).__name__} has no bias to take the removed units' mean")
        set_linear(linear, linear.weight[:, keep], linear.bias + linear.weight[:, ~keep] @ h[0, ~keep])
    _check_unchanged(network, h[:, keep], expected)


def shrink_outputs(network: nn.Module, inputs: Tensor, keep: Tensor) -> None:
    expected = [output[:, keep] for output in watch(network, inputs)[0]]
    for linear, rows in makers(network, inputs, keep).items():
        set_linear(linear, linear.weight[rows], None if linear.bias is None else linear.bias[rows])
    _check_unchanged(network, inputs, expected)


def set_linear(linear: Any, weight: Tensor, bias: Tensor | None) -> None:
    """Gives a linear or convolutional layer new weights, of any size."""
    trainable = linear.weight.requires_grad
    sizes = ("out_features", "in_features") if weight.ndim == 2 else ("out_channels", "in_channels")
    vars(linear).update(zip(sizes, weight.shape, strict=False))
    linear.weight = nn.Parameter(weight.detach().clone(), trainable)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach().clone(), trainable)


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
    if isinstance(outputs, Tensor | tuple | list):
        return [outputs] if isinstance(outputs, Tensor) else list(outputs), calls
    inner = outputs.base_dist if isinstance(outputs, torch.distributions.Independent) else outputs
    if not all(hasattr(inner, name) for name in ("loc", "scale")) or inner.event_shape:
        raise NotPrunable(f"{type(network).__name__} gives a {type(inner).__name__}, whose units meet no linear layer")
    return [inner.loc, inner.scale], calls


def readers(network: nn.Module, h: Tensor) -> list[nn.Linear]:
    """Returns the linear layers whose input is h itself."""
    found = [call.linear for call in watch(network, h)[1] if call.input.shape == h.shape and call.input.equal(h)]
    if not found:
        raise NotPrunable(f"{type(network).__name__} does not pass the latent units straight to a linear layer")
    return list(dict.fromkeys(found))


def makers(network: nn.Module, inputs: Tensor, keep: Tensor) -> dict[nn.Linear, Tensor]:
    """Returns the linear layers that give each unit its mean and log sigma, with the outputs to keep."""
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
    """Returns which of the columns reach these units of the outputs."""
    generator = torch.Generator().manual_seed(0)
    chosen = torch.cat([output[:, units] for output in outputs])
    probe = (chosen * (1 + torch.rand(chosen.shape, generator=generator)).to(chosen)).sum()
    (gradient,) = torch.autograd.grad(probe, columns, retain_graph=True, materialize_grads=True)
    return (gradient != 0).any(0)


def _check_unchanged(network: nn.Module, inputs: Tensor, expected: list[Tensor]) -> None:
    try:
        pairs = zip(watch(network, inputs)[0], expected, strict=True)
        same = all(new.shape == old.shape and torch.allclose(new, old, rtol=1e-3, atol=1e-3) for new, old in pairs)
    except (RuntimeError, IndexError, ValueError):
        same = False
    if not same:
        raise NotPrunable(f"{type(network).__name__} also depends on the number of units outside its linear layers")
