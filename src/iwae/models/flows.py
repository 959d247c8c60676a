"""Normalising flows, from Zuko. Coupling layers invert in one pass, which DReG and AIS need."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base.errors import IwaeError
from iwae.models.densities import full_precision
from iwae.models.unit_removal import set_linear

HIDDEN = (128, 128)


class Couplings(nn.Module):
    def __init__(self, latent: int, transforms: int, conditional: bool) -> None:
        from zuko.flows import GeneralCouplingTransform

        super().__init__()
        if latent < 2:
            raise IwaeError("A flow couples latent units, so it needs two or more. Raise latent.")
        self.conditional, self.layers = conditional, nn.ModuleList()
        for index in range(transforms):
            # Each pair of layers divides the units in another way.
            mask = (torch.arange(latent) >> min(index // 2, (latent - 1).bit_length() - 1)) % 2 == index % 2
            layer = GeneralCouplingTransform(
                latent, latent * conditional, mask, _affine, hidden_features=HIDDEN, activation=nn.SiLU
            )
            for parameter in layer.hyper[-1].parameters():  # so that it starts as the identity
                nn.init.zeros_(parameter)
            self.layers.append(layer)

    def over_normal(self, like: Tensor, context: Tensor | None, *first: Any) -> Any:
        """Transforms map a latent towards the noise."""
        from zuko.distributions import DiagNormal, NormalizingFlow
        from zuko.transforms import ComposedTransform

        transform = ComposedTransform(*first, *(_coupling(layer, context) for layer in self.layers))
        return NormalizingFlow(transform, DiagNormal(torch.zeros_like(like), torch.ones_like(like)))

    def keep(self, keep: Tensor, held: Tensor, context: Tensor | None) -> None:
        """Removes the other units. They stay at `held`, and their part of the context at `context`."""
        layers: list[Any] = list(self.layers)
        for layer in layers:
            mask, first, last = layer.mask, layer.hyper[0], layer.hyper[-1]
            inputs, stay = held[mask], keep[mask]
            if context is not None:
                inputs, stay = torch.cat([inputs, context]), torch.cat([stay, keep])
            held = layer(context)(held)
            set_linear(first, first.weight[:, stay], first.bias + first.weight[:, ~stay] @ inputs[~stay])
            rows = keep[~mask].repeat_interleave(layer.total)
            set_linear(last, last.weight[rows], last.bias[rows])
            layer.mask = mask[keep]


class FlowPrior(Couplings):
    def __init__(self, latent: int) -> None:
        super().__init__(latent, transforms=6, conditional=False)

    def forward(self) -> Any:
        first: Any = self.layers[0]
        return self.over_normal(first.hyper[0].bias.new_zeros(len(first.mask)), None)

    def keep_units(self, keep: Tensor, mean: Tensor) -> None:
        self.keep(keep, mean, None)


class FlowPosterior(Couplings):
    """h = mean + sigma * T(noise), where T is conditioned on the mean."""

    def __init__(self, latent: int) -> None:
        super().__init__(latent, transforms=4, conditional=True)

    def forward(self, mean: Tensor, log_sigma: Tensor) -> Any:
        mean, log_sigma = full_precision(mean), full_precision(log_sigma)
        standardise = torch.distributions.AffineTransform(mean, log_sigma.exp(), event_dim=1).inv
        return self.over_normal(mean, mean, standardise)

    def keep_units(self, keep: Tensor, mean: Tensor) -> None:
        self.keep(keep, torch.zeros_like(mean), mean)


def _coupling(layer: Any, context: Tensor | None) -> Any:
    """As `layer(context)`, but without looking at the values of its mask, for which a GPU would have to wait."""
    from zuko.transforms import CouplingTransform

    transform = CouplingTransform(partial(layer.meta, context), torch.empty(0, dtype=torch.bool))
    changed, order = layer.hyper[-1].out_features // layer.total, layer.mask.byte().argsort(stable=True)
    transform.idx_b, transform.idx_a = order[:changed], order[changed:]
    return transform


def _affine(shift: Tensor, scale: Tensor) -> Any:
    """A scale in bfloat16 would not match its logarithm, and the density would not integrate to 1."""
    from zuko.transforms import MonotonicAffineTransform

    return MonotonicAffineTransform(full_precision(shift), full_precision(scale))
