"""Removing inactive units from every weight matrix that makes or reads them."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from iwae.core.checkpoint import set_linear
from iwae.core.errors import IwaeError
from iwae.core.model import Model, check_model
from iwae.core.moments import ACTIVE_FROM
from iwae.evaluation.activity import Activity
from iwae.evaluation.wiring import NotPrunable, makers, readers, watch


def prune(model: Model, activity: Activity, threshold: float = ACTIVE_FROM) -> Model:
    """A new model without the units whose activity is below `threshold`."""
    check_model(model)
    if None in model.units:
        raise NotPrunable("This model cannot be pruned: its latent layer is a map, not a flat vector.")
    sizes = [len(units or ()) for units in model.units]
    if not isinstance(activity, Activity) or [len(layer) for layer in activity] != sizes:
        raise IwaeError(
            "activity does not belong to this model. Pass the result of iwae.unit_activity(model, data.train)."
        )
    if not isinstance(threshold, int | float) or not math.isfinite(threshold) or threshold < 0:
        raise IwaeError(f"threshold is {threshold!r}: it should be a number, 0 or more.")
    for layer, variances in enumerate(activity, start=1):
        if not (variances >= threshold).any():
            shown = ", ".join(f"{variance:.3g}" for variance in variances.sort(descending=True).values)
            raise IwaeError(
                f"A threshold of {threshold:g} would remove every unit of layer {layer}, whose activities are: "
                f"{shown}. Lower the threshold (prune.threshold) below the first of these, or train for longer."
            )
    return keep_units(model, [variances >= threshold for variances in activity], activity.means)


def keep_units(model: Model, masks: Sequence[Tensor], means: Sequence[Tensor]) -> Model:
    """Each removed unit is held at its mean, which moves into the biases of the layers that read it."""
    small = copy.deepcopy(model)
    try:
        if model.conditional:
            raise NotPrunable("it is conditional")
        with small.evaluating(gradients=True):
            for layer, (keep, mean) in enumerate(zip(masks, means, strict=True)):
                if not keep.all():
                    _prune_layer(small, layer, keep.to(small.like.device), mean.to(small.like))
    except NotPrunable as reason:
        raise NotPrunable(f"This model cannot be pruned: {reason}.") from None
    return small


def _prune_layer(model: Model, layer: int, keep: Tensor, mean: Tensor) -> None:
    generator = torch.Generator().manual_seed(0)

    def probe(stochastic_layer: int) -> Tensor:
        width = model.description.features if stochastic_layer < 0 else len(model.units[stochastic_layer] or ())
        if width is None:
            raise NotPrunable("its data are not held in memory, so the size of an example is unknown")
        return torch.randn(8, width, generator=generator).to(model.like)

    h = torch.where(keep, probe(layer), mean)
    reading, making = [model.decoders[layer]], [(model.encoders[layer], probe(layer - 1))]
    if layer + 1 < len(model.units):
        reading.append(model.encoders[layer + 1])
        making.append((model.decoders[layer + 1], probe(layer + 1)))
    for network in reading:
        expected = watch(network, h)[0]
        for linear in readers(network, h):
            if linear.bias is None:
                raise NotPrunable(
                    f"a linear layer of {type(network).__name__} has no bias to take the removed units' mean"
                )
            set_linear(linear, linear.weight[:, keep], linear.bias + linear.weight[:, ~keep] @ mean[~keep])
        _check_unchanged(network, h[:, keep], expected)
    for network, inputs in making:
        expected = [output[:, keep] for output in watch(network, inputs)[0]]
        for linear, rows in makers(network, inputs, keep).items():
            set_linear(linear, linear.weight[rows], None if linear.bias is None else linear.bias[rows])
        _check_unchanged(network, inputs, expected)
    model.units[layer] = [unit for unit, kept in zip(model.units[layer] or (), keep.tolist(), strict=True) if kept]


def _check_unchanged(network: nn.Module, inputs: Tensor, expected: list[Tensor]) -> None:
    try:
        pairs = zip(watch(network, inputs)[0], expected, strict=True)
        same = all(new.shape == old.shape and torch.allclose(new, old, rtol=1e-3, atol=1e-3) for new, old in pairs)
    except (RuntimeError, IndexError):
        same = False
    if not same:
        raise NotPrunable(f"{type(network).__name__} also depends on the number of units outside its linear layers")
