"""The network for tables: a residual chain whose encoder also guesses the cells that it is not shown."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.data.dataset import Data
from iwae.models.chain import Chain
from iwae.models.networks import ResidualMLP, gaussian_heads, scaled
from iwae.models.trace import Pick

DROPOUT = 0.1
INPUTS_AT_ONCE = 2**20


class GuessingChain(Chain):
    """The guess has the form of the likelihood. It is trained by `hide_cells`, and is no part of p(x)."""

    def __init__(self, data: Data, latent: int, hidden: Sequence[int]) -> None:
        super().__init__(data, [], [])
        heads = dict(zip(self.likelihood.heads, self.likelihood.widths, strict=True))
        self.encoders.append(ResidualMLP(self.likelihood.inputs, hidden, gaussian_heads(latent), DROPOUT))
        self.decoders.append(ResidualMLP(latent, hidden, heads))
        self.guesser = nn.ModuleList(scaled(nn.Linear(hidden[0], width), 0.1) for width in heads.values())
        self.set_shapes([[latent]])

    def encode_layer(self, layer: int, below: Tensor, pick: Pick) -> Any:
        encoder: Any = self.encoders[layer]
        features = encoder.features(below)
        pick.guess = self._guess(features)
        return encoder.outputs(features)

    def guess(self, x: Tensor) -> list[Tensor]:
        encoder: Any = self.encoders[0]
        return self._guess(encoder.features(self.likelihood.encoder_input(x)))

    def redraw(self, x: Tensor, positions: Iterable[int], rng: np.random.Generator) -> None:
        """Draws these columns of x again, in place and one after another, each from the guess given all the others.

        The first layer is linear, so it follows one column's change without reading the rest. That keeps the time
        linear in the columns.
        """
        encoder: Any = self.encoders[0]
        likelihood: Any = self.likelihood
        head, columns = self.guesser[0], self.schema.modelled
        chunks = x.split(max(1, INPUTS_AT_ONCE // likelihood.inputs))
        first = torch.cat([encoder.first(likelihood.encoder_input(chunk)) for chunk in chunks])
        for position in positions:
            part, inputs, outputs = likelihood.of_column(position, columns[position])
            cells, reading = x[:, position : position + 1], encoder.first.weight[:, inputs].T
            gap = part.encoder_input(torch.full_like(cells[:1], torch.nan))
            first.addmm_(gap - part.encoder_input(cells), reading)
            weight, bias = (head.get_parameter(name)[outputs] for name in ("weight", "bias"))
            cells.copy_(part.draw([F.linear(encoder.through_blocks(first), weight, bias).unsqueeze(1)], rng)[:, 0])
            first.addmm_(part.encoder_input(cells) - gap, reading)

    def start_output_at(self, bias: Tensor) -> None:
        super().start_output_at(bias)
        self.guesser[0].get_parameter("bias").data.copy_(bias)

    def column_axes(self) -> dict[str, int]:
        return {}

    def _guess(self, features: Tensor) -> list[Tensor]:
        return [head(features).to(self.like.dtype).unsqueeze(1) for head in self.guesser]
