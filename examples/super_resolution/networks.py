"""p(large image | small image), with a latent map at the small image's size.

The context holds the bicubic enlargement, folded into channels, and features of the small image.
With `latent=False` the posterior equals the prior and the decoder ignores h.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, DEPTH, LATENT = 32, 4, 4


def convolution(inputs: int, outputs: int, size: int = 3, start_at_zero: bool = False) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    if start_at_zero:
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)
    return layer


class Features(nn.Module):
    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale, self.first = scale, convolution(3, WIDTH)
        self.blocks = nn.ModuleList(convolution(WIDTH, WIDTH) for _ in range(DEPTH))

    def forward(self, small: Tensor) -> Tensor:
        small = (small - 127.5) / 64  # the units of the discretised likelihood's mean
        features = self.first(small.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(F.leaky_relu(features, 0.1))
        enlarged = F.pixel_unshuffle(F.interpolate(small, scale_factor=self.scale, mode="bicubic"), self.scale)
        return torch.cat([features, enlarged.contiguous(memory_format=torch.channels_last)], dim=1)


class Prior(nn.Module):
    """The standard normal, in the latent map's shape."""

    def forward(self, context: Tensor) -> tuple[Tensor, Tensor]:
        zeros = context.new_zeros(len(context), LATENT, *context.shape[2:])
        return zeros, zeros


class Encoder(nn.Module):
    def __init__(self, scale: int, latent: bool) -> None:
        super().__init__()
        self.scale, self.latent = scale, latent
        self.body = nn.Sequential(
            convolution(WIDTH + 3 * scale**2, WIDTH, 1), nn.LeakyReLU(0.1), convolution(WIDTH, 2 * LATENT, 1, True)
        )

    def forward(self, large: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        detail = F.pixel_unshuffle(large, self.scale) - context[:, WIDTH:]
        return (self.latent * self.body(torch.cat([context[:, :WIDTH], 8 * detail], dim=1))).chunk(2, dim=1)


class Decoder(nn.Module):
    """h moves the mean linearly, so h = 0 gives the mean over the prior: the restored image."""

    def __init__(self, scale: int, latent: bool) -> None:
        super().__init__()
        self.scale, self.latent, cells = scale, latent, 3 * scale**2
        self.heads = convolution(WIDTH, 2 * cells + LATENT, start_at_zero=True)
        self.from_h = nn.Conv2d(LATENT, cells, 1, bias=False)

    def forward(self, h: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        cells = 3 * self.scale**2
        detail, log_scale, log_gain = self.heads(F.leaky_relu(context[:, :WIDTH], 0.1)).split([cells, cells, LATENT], 1)
        mean = context[:, WIDTH:] + 0.1 * (detail + self.latent * self.from_h(h * log_gain.exp()))
        return F.pixel_shuffle(mean, self.scale), F.pixel_shuffle(log_scale - 2, self.scale)
