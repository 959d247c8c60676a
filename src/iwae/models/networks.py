"""The networks that ship with the library. Each returns one tensor for each head."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.models.conditioning import ClassBias


def gaussian_heads(units: int) -> dict[str, int]:
    return {"mean": units, "log_sigma": units}


class TanhMLP(nn.Module):
    """The paper's conditional: tanh layers, then linear heads."""

    def __init__(self, inputs: int, hidden: Sequence[int], heads: Mapping[str, int]) -> None:
        super().__init__()
        widths = [inputs, *hidden]
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.heads = nn.ModuleDict({name: nn.Linear(widths[-1], outputs) for name, outputs in heads.items()})
        self.by_class = nn.ModuleList(map(ClassBias, hidden))

    def forward(self, h: Tensor, context: Tensor | None = None) -> tuple[Tensor, ...]:
        for number, linear in enumerate(self.hidden):
            h = (linear(h) if context is None else self.by_class[number](linear(h), context)).tanh()
        return tuple(head(h) for head in self.heads.values())

    def start_output_at(self, bias: Tensor) -> None:
        next(iter(self.heads.values())).get_parameter("bias").data.copy_(bias)


class ResidualMLP(nn.Module):
    """Blocks that each add a small correction, so that the network starts nearly linear."""

    def __init__(self, inputs: int, hidden: Sequence[int], heads: Mapping[str, int], dropout: float = 0.0) -> None:
        super().__init__()
        width = hidden[0]
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width, elementwise_affine=False),
                nn.Linear(width, width),
                nn.SiLU(),
                nn.Dropout(dropout),
                nn.Linear(width, width),
            )
            for _ in hidden
        )
        self.heads = nn.ModuleDict({name: scaled(nn.Linear(width, outputs), 0.1) for name, outputs in heads.items()})
        self.by_class = ClassBias(width)

    def forward(self, h: Tensor, context: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.outputs(self.features(h, context))

    def features(self, h: Tensor, context: Tensor | None = None) -> Tensor:
        return self.through_blocks(self.first(h) if context is None else self.by_class(self.first(h), context))

    def through_blocks(self, h: Tensor) -> Tensor:
        for block in self.blocks:
            h = h + block(h)
        return h

    def outputs(self, h: Tensor) -> tuple[Tensor, ...]:
        return tuple(head(h) for head in self.heads.values())

    def start_output_at(self, bias: Tensor) -> None:
        next(iter(self.heads.values())).get_parameter("bias").data.copy_(bias)


class ConvEncoder(nn.Module):
    """Two strided convolutions and a dense layer, for images of any size."""

    def __init__(self, image_shape: Sequence[int], latent: int, channels: int = 32, dense: int = 256) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Unflatten(1, tuple(image_shape)),
            nn.Conv2d(image_shape[0], channels, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(2 * channels * math.prod(_quarter(image_shape)), dense),
            nn.SiLU(),
        )
        self.mean, self.log_sigma = nn.Linear(dense, latent), nn.Linear(dense, latent)
        self.by_class = ClassBias(dense)

    def forward(self, x: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        features = self.by_class(self.body(x), context)
        return self.mean(features), self.log_sigma(features)


class ConvDecoder(nn.Module):
    """The mirror image of `ConvEncoder`."""

    def __init__(
        self, image_shape: Sequence[int], latent: int, widths: Sequence[int], channels: int = 32, dense: int = 256
    ):
        """`widths` are the sizes of the likelihood's heads."""
        super().__init__()
        self.image_shape, self.widths = tuple(image_shape), list(widths)
        self.body = nn.Sequential(
            nn.Linear(latent, dense),
            nn.SiLU(),
            nn.Linear(dense, 2 * channels * math.prod(_quarter(image_shape))),
            nn.SiLU(),
            nn.Unflatten(1, (2 * channels, *_quarter(image_shape))),
            nn.ConvTranspose2d(2 * channels, channels, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(channels, 4 * sum(widths) // math.prod(image_shape[1:]), 3, padding=1),
        )
        self.offset = nn.Parameter(torch.zeros(widths[0]))
        self.by_class = ClassBias(dense)

    def forward(self, h: Tensor, context: Tensor | None = None) -> tuple[Tensor, ...]:
        patches = self.by_class.after_first(self.body, h, context)
        images = F.pixel_shuffle(patches, 2)[..., : self.image_shape[1], : self.image_shape[2]]
        first, *others = images.flatten(1).split(self.widths, dim=1)
        return (first + self.offset, *others)

    def start_output_at(self, bias: Tensor) -> None:
        self.offset.data.copy_(bias)


def scaled(layer: Any, gain: float) -> Any:
    """Multiplies a layer's initial weights by `gain`, and zeroes its bias."""
    layer.weight.data.mul_(gain)
    layer.bias.data.zero_()
    return layer


def initialise(network: nn.Module, generator: torch.Generator) -> None:
    """Draws Glorot-uniform weights, each head with its own fan-out, and zeroes the biases."""
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.xavier_uniform_(module.weight, generator=generator)
            nn.init.zeros_(module.get_parameter("bias"))


def _quarter(image_shape: Sequence[int]) -> tuple[int, int]:
    return math.ceil(image_shape[1] / 4), math.ceil(image_shape[2] / 4)
