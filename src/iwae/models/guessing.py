"""The network for tables: a residual chain whose encoder also guesses the cells that it is not shown."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.data.dataset import Data
from iwae.models.chain import Chain
from iwae.models.chunking import in_chunks
from iwae.models.mixed import Mixed
from iwae.models.networks import ResidualMLP, gaussian_heads, scaled
from iwae.models.trace import Pick

DROPOUT = 0.1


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

    def start_output_at(self, bias: Tensor) -> None:
        super().start_output_at(bias)
        self.guesser[0].get_parameter("bias").data.copy_(bias)

    def column_axes(self) -> dict[str, int]:
        return {}

    def _guess(self, features: Tensor) -> list[Tensor]:
        return [head(features).to(self.like.dtype).unsqueeze(1) for head in self.guesser]


class ColumnGuesses:
    """The guess for one column at a time, given all other cells of x, while x changes in place.

    The encoder's first layer is linear, so it follows one column's change without reading the rest. That keeps the
    time of a sweep linear in the columns. Use it within `model.evaluating()`.
    """

    def __init__(self, model: GuessingChain, x: Tensor) -> None:
        likelihood: Any = model.likelihood
        self.x, self.head = x, model.guesser[0]
        self.encoder: Any = model.encoders[0]
        self.parts = [likelihood.of_column(*pair) for pair in enumerate(model.schema.modelled)]
        self.first = in_chunks(lambda part: self.encoder.first(likelihood.encoder_input(part)), x, likelihood.inputs)

    @staticmethod
    def applies_to(model: Any) -> bool:
        return isinstance(model, GuessingChain) and isinstance(model.likelihood, Mixed)

    def likelihood(self, position: int) -> Mixed:
        return self.parts[position][0]

    def outputs(self, position: int, rows: Tensor | slice = slice(None)) -> list[Tensor]:
        """Returns the parameters of the column's own `likelihood` in these rows."""
        hidden = self._with(position, rows, torch.full_like(self.x[:1, 0], torch.nan))
        weight, bias = (self.head.get_parameter(name)[self.parts[position][2]] for name in ("weight", "bias"))
        guess = in_chunks(
            lambda part: F.linear(self.encoder.through_blocks(part), weight, bias), hidden, hidden.shape[1]
        )
        return [guess.unsqueeze(1)]

    def change(self, position: int, cells: Tensor, rows: Tensor | slice = slice(None)) -> None:
        self.first[rows] = self._with(position, rows, cells)
        self.x[rows, position] = cells

    def _with(self, position: int, rows: Tensor | slice, cells: Tensor) -> Tensor:
        """The first layer's output, if the column held these cells."""
        part, inputs, _ = self.parts[position]
        change = part.encoder_input(cells[:, None]) - part.encoder_input(self.x[rows, position][:, None])
        return self.first[rows].addmm(change, self.encoder.first.weight[:, inputs].T)
