"""The paper's form: a chain of encoders q_i(h_i | h_(i-1)) and of decoders p_i(h_(i-1) | h_i), with h_0 = x."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base.errors import IwaeError, NotPrunable
from iwae.data.dataset import Data
from iwae.models import unit_removal
from iwae.models.model import Model
from iwae.models.networks import ResidualMLP, TanhMLP
from iwae.models.priors import keep_prior_units, prior_given
from iwae.models.trace import Pick

NOT_CONSULTED = ("log_prior", "log_joint", "log_conditional", "log_posterior", "weigh", "log_weights")


class Chain(Model):
    is_chain = True

    def __init__(self, data: Data, encoders: Sequence[nn.Module], decoders: Sequence[nn.Module]) -> None:
        super().__init__(data)
        self.encoders, self.decoders = nn.ModuleList(encoders), nn.ModuleList(decoders)
        self.prior: Any = None
        self.flows: nn.ModuleList | None = None

    def walk(self, x: Tensor | None, pick: Pick) -> Any:
        if (below := x) is not None:  # x has one row for each example, so it is encoded once
            for layer in range(len(self.encoders)):
                q = self.encode_layer(layer, below, pick)
                below = pick(layer, posterior=q if self.flows is None else self.flows[layer](*q))
        top = len(self.decoders) - 1
        h = pick(top, prior_given(self.prior, pick.context))
        for layer in reversed(range(top)):
            h = pick(layer, _call(self.decoders[layer + 1], h, pick))
        return _call(self.decoders[0], h, pick)

    def encode_layer(self, layer: int, below: Tensor, pick: Pick) -> Any:
        return _call(self.encoders[layer], below, pick)

    def top_posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the top layer's posterior, given the means of the layers below."""
        for encoder in self.encoders:
            x, log_sigma = encoder(x)
        return x, log_sigma

    def start_output_at(self, bias: Tensor) -> None:
        self.decoders[0].start_output_at(bias)  # type: ignore[operator]

    def column_axes(self) -> dict[str, int]:
        encoder, decoder, features = self.encoders[0], self.decoders[0], self.schema.features
        plain = {self.likelihood.inputs, *self.likelihood.widths} == {features}
        if not plain or not all(type(network) in (TanhMLP, ResidualMLP) for network in (encoder, decoder)):
            return {}
        readers = unit_removal.readers(encoder, self._prober()(-1))
        axes = {f"{name}.weight": 1 for name, module in self.named_modules() if module in readers}
        along_rows = [name for name in self.state_dict() if name.startswith(("decoders.0.heads.", "likelihood."))]
        return axes | dict.fromkeys(along_rows, 0) | {"prior.pseudo_inputs": 1}

    def measure(self) -> None:
        for name in NOT_CONSULTED:
            if name in vars(self) or getattr(type(self), name, None) is not getattr(Chain, name, None):
                raise IwaeError(
                    f"This model overrides {name}, which training and evaluation do not call. "
                    "Pass prior= or objective=, or override walk or trace."
                )
        super().measure()

    def keep_units(self, layer: int, keep: Tensor, mean: Tensor) -> None:
        """Removes a layer's other units. Each is held at its mean, which moves into the biases of its readers."""
        if self.has_own_context or type(self).walk is not Chain.walk:
            raise NotPrunable("it is conditional" if self.has_own_context else "it has a walk of its own")
        probe = self._prober()
        h = torch.where(keep, probe(layer), mean)
        unit_removal.shrink_inputs(self.decoders[layer], h, keep)
        unit_removal.shrink_outputs(self.encoders[layer], probe(layer - 1), keep)
        if self.flows is not None:
            self.flows[layer].keep_units(keep, mean)  # type: ignore[operator]
        if layer + 1 < len(self.units):
            unit_removal.shrink_inputs(self.encoders[layer + 1], h, keep)
            unit_removal.shrink_outputs(self.decoders[layer + 1], probe(layer + 1), keep)
        else:
            keep_prior_units(self.prior, keep, mean)

    def _prober(self) -> Callable[[int], Tensor]:
        generator = torch.Generator().manual_seed(0)

        def probe(layer: int) -> Tensor:
            if layer >= 0:
                return torch.randn(8, *self.shapes[layer], generator=generator).to(self.like)
            if self.schema.features is None:
                raise NotPrunable("its data are not held in memory, so the size of an example is unknown")
            return torch.randn(8, self.likelihood.inputs, generator=generator).to(self.like)

        return probe


def _call(network: nn.Module, rows: Tensor, pick: Pick) -> Any:
    if pick.context is None:
        return network(rows)
    return network(rows, pick.context if len(rows) == len(pick.context) else pick.repeat(pick.context))
