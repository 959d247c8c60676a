"""p(walls | microscope volume): a small 3-D U-Net, and a coarse latent map that moves whole stretches of wall.

With `latent=False` the posterior equals the prior and the decoder ignores h.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, LATENT, COARSE = 12, 3, 4  # the latent map is COARSE times smaller along each axis


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, stride, padding=1), nn.LeakyReLU(0.1))


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top = block(1, WIDTH)
        self.middle = nn.Sequential(block(WIDTH, 2 * WIDTH, 2), block(2 * WIDTH, 2 * WIDTH))
        self.bottom = nn.Sequential(
            block(2 * WIDTH, 4 * WIDTH, 2), block(4 * WIDTH, 4 * WIDTH), block(4 * WIDTH, 2 * WIDTH)
        )
        self.rise, self.last = block(2 * WIDTH, WIDTH), block(WIDTH, WIDTH)

    def forward(self, raw: Tensor) -> Tensor:
        top = self.top(raw).contiguous(memory_format=torch.channels_last_3d)
        middle = self.middle(top)
        middle = self.rise(middle + F.interpolate(self.bottom(middle), scale_factor=2))
        return self.last(top + F.interpolate(middle, scale_factor=2))


class Prior(nn.Module):
    """The standard normal, in the latent map's shape."""

    def forward(self, context: Tensor) -> tuple[Tensor, Tensor]:
        zeros = context.new_zeros(len(context), LATENT, *(size // COARSE for size in context.shape[2:]))
        return zeros, zeros


class Encoder(nn.Module):
    def __init__(self, latent: bool) -> None:
        super().__init__()
        self.latent, self.guess = latent, nn.Conv3d(WIDTH, 1 + LATENT, 1)
        self.body = nn.Sequential(block(2 * LATENT, 2 * WIDTH), nn.Conv3d(2 * WIDTH, 2 * LATENT, 1))

    def forward(self, walls: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        logits, patterns = self.guess(context).split([1, LATENT], dim=1)
        evidence = torch.cat([4 * (walls - logits.sigmoid()) * patterns.tanh(), patterns.tanh().abs()], dim=1)
        mean, spread = self.body(F.avg_pool3d(evidence, COARSE)).chunk(2, dim=1)
        return self.latent * 4 * (mean / 4).tanh(), self.latent * F.logsigmoid(spread + 3)  # bounded, for stability


class Decoder(nn.Module):
    """The logits, plus patterns that the latent map weighs."""

    def __init__(self, latent: bool) -> None:
        super().__init__()
        self.latent, self.heads = latent, nn.Conv3d(WIDTH, 1 + LATENT, 1)

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        logits, patterns = self.heads(context).split([1, LATENT], dim=1)
        weights = F.interpolate(h, scale_factor=COARSE, mode="trilinear")
        return logits - 1.5 + self.latent * (2 * patterns.tanh() * weights).sum(1, keepdim=True)
