"""The network for tables: a residual chain whose encoder also guesses the cells that it is not shown."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from iwae.data.dataset import Data
from iwae.models.chain import Chain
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
