"""A top-down convolutional model: a vector of latents on top, and under it groups of latent maps at some resolutions.

The networks work on patches of pixels, because wide convolutions on a small map are what a CPU does best.
A group's latent u is in the units of its prior, z = mean + sigma * u. So p(u) = N(0, I), the posterior is a correction
to the prior, and a channel that carries nothing shows no activity.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.base.devices import is_packed
from iwae.data.dataset import Data
from iwae.models import unit_removal
from iwae.models.conditioning import ClassBias
from iwae.models.densities import full_precision
from iwae.models.model import Model
from iwae.models.networks import scaled
from iwae.models.priors import keep_prior_units, prior_given
from iwae.models.trace import Pick

DENSE, NARROW_VALUES, PIXEL_FEATURES = 128, 400, 16
GAIN = 2.0  # over PyTorch's first weights, which let the signal die out through SiLU
# Far above a trained model's. Each group feeds the next one's exponential, so one wild sample would overflow.
LARGEST_LOG_SIGMA = 3.0
LARGEST_LATENT = 12.0  # that a thin group reads, in its prior's standard deviations: many would multiply a wild one
SHORTCUT = 0.2  # the weight with which a thin group's latent goes straight into the state


def _conv(inputs: int, outputs: int, size: int = 3, gain: float = 1.0, stride: int = 1) -> nn.Conv2d:
    return scaled(nn.Conv2d(inputs, outputs, size, stride, padding=size // 2), GAIN * gain)


def _linear(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    return scaled(nn.Linear(inputs, outputs), GAIN * gain)


def _mean_and_log_sigma(heads: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_sigma = heads.chunk(2, 1)
    return mean, log_sigma.clamp(max=LARGEST_LOG_SIGMA)


class Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(nn.SiLU(), _conv(channels, channels), nn.SiLU(), _conv(channels, channels, gain=0.3))

    def forward(self, state: Tensor) -> Tensor:
        return state + super().forward(state)


class Group(nn.Module):
    """One map of latents. A thin group has one wide convolution and not two, and a short path from its latent to x."""

    kept: Tensor  # the channels that pruning has left; the others stay at the prior's mean

    def __init__(self, channels: int, latent: int, is_thin: bool) -> None:
        super().__init__()
        self.is_thin = is_thin
        self.before, self.after = _conv(channels, channels), _conv(channels, channels, 1 if is_thin else 3, gain=0.3)
        self.prior, self.reader = _conv(channels, 2 * latent, 1, gain=0), _conv(latent, channels)
        self.meeting, self.posterior = _conv(channels, channels, 1), _conv(channels, 2 * latent, gain=0.1)
        self.register_buffer("kept", torch.arange(latent))

    def forward(self, state: Tensor, features: Tensor | None, pick: Pick, layer: int) -> Tensor:
        hidden = self.before(F.silu(state))
        active = F.silu(hidden)
        q = None if features is None else _mean_and_log_sigma(self.posterior(F.silu(self.meeting(active) + features)))
        mean, log_sigma = _mean_and_log_sigma(full_precision(self.prior(active)))
        u = pick(layer, posterior=q)
        if len(self.kept) < mean.shape[1]:
            u = torch.zeros_like(mean).index_copy(1, self.kept, u)
        u = u.clamp(-LARGEST_LATENT, LARGEST_LATENT) if self.is_thin else u
        read = self.reader(_channels_last(mean + log_sigma.exp() * u))
        return (state.add(read, alpha=SHORTCUT) if self.is_thin else state) + self.after(F.silu(hidden + read))

    def keep_units(self, keep: Tensor) -> None:
        rows = keep.repeat(2)
        unit_removal.set_linear(self.posterior, self.posterior.weight[rows], self.posterior.get_parameter("bias")[rows])
        self.kept = self.kept[keep]


class Top(nn.Sequential):
    """The network from the encoder's map to the top latent's posterior."""

    def forward(self, features: Tensor) -> Any:
        return _mean_and_log_sigma(super().forward(features))


class Ladder(Model):
    spares_a_unit = True

    def __init__(
        self, data: Data, image_shape: Sequence[int], latent: Sequence[int], channels: int, depths: Sequence[int] | None
    ) -> None:
        """`depths` are the numbers of groups at a half of the image's size, at a quarter, and so on.

        Those groups are thin. Without `depths`, all groups are wide, and at one resolution.
        """
        super().__init__(data)
        self.balances_groups = is_thin = depths is not None
        if depths is None:
            depths = [0] * (min(image_shape[1:]) >= 16) + [len(latent) - 1]
        levels = [level for level, depth in enumerate(depths, start=1) for _ in range(depth)]
        finest = levels[0] if levels else len(depths)
        self.image_shape, self.patch = tuple(image_shape), 2**finest
        self.grids = [[math.ceil(side / 2**n) for side in image_shape[1:]] for n in range(finest, len(depths) + 1)]
        self.levels = [level - finest for level in levels]  # of each group, as an index of `grids`
        places = math.prod(self.grids[-1])
        narrow = max(2, NARROW_VALUES // places)
        self.up = nn.Sequential(_conv(image_shape[0] * self.patch**2, channels), Residual(channels))
        self.top = Top(
            *(nn.SiLU(), _conv(channels, narrow, 1), nn.Flatten()),
            *(_linear(narrow * places, DENSE), nn.SiLU(), _linear(DENSE, 2 * latent[-1], gain=0.3)),
        )
        self.down = nn.Sequential(
            *(_linear(latent[-1], DENSE), nn.SiLU(), _linear(DENSE, narrow * places)),
            *(nn.Unflatten(1, (narrow, *self.grids[-1])), _conv(narrow, channels, 1)),
        )
        self.groups = nn.ModuleList(Group(channels, units, is_thin) for units in latent[:-1])
        planes = sum(self.likelihood.widths) // math.prod(image_shape[1:])
        self.out = self._output_layers(channels, planes)
        self.halving = nn.ModuleList(
            nn.Sequential(_conv(channels, channels, gain=0.7, stride=2), Residual(channels)) for _ in self.grids[1:]
        )
        self.doubling = nn.ModuleList(
            nn.Sequential(_conv(channels, 4 * channels, 1, gain=0.8), nn.PixelShuffle(2)) for _ in self.grids[1:]
        )
        self.up_by_class, self.down_by_class = ClassBias(channels), ClassBias(DENSE)
        self.offset = nn.Parameter(torch.zeros(self.likelihood.widths[0]))
        self.prior: Any = None
        self.flows: nn.ModuleList | None = None
        self.set_shapes(
            [*([n, *self.grids[level]] for n, level in zip(latent, self.levels, strict=False)), latent[-1:]]
        )

    def walk(self, x: Tensor | None, pick: Pick) -> Any:
        features, q = None if x is None else self._features(x, pick.context), None
        if features is not None:
            q = self.top(features[-1])
            q = q if self.flows is None else self.flows[0](*q)
        top = pick(len(self.groups), prior_given(self.prior, pick.context), q)
        context = None if pick.context is None else pick.repeat(pick.context)
        state = _channels_last(self.down_by_class.after_first(self.down, top, context))
        for level, (height, width) in reversed(list(enumerate(self.grids))):
            if level < len(self.doubling):
                state = _channels_last(self.doubling[level](state)[..., :height, :width])
            seen = None if features is None else _channels_last(pick.repeat(features[level]))
            for layer in reversed([layer for layer, own in enumerate(self.levels) if own == level]):
                state = self.groups[layer](state, seen, pick, layer)
        planes = self.out(state)[..., : self.image_shape[1], : self.image_shape[2]]
        first, *others = full_precision(planes).flatten(1).split(self.likelihood.widths, 1)
        return first + self.offset, *others

    def top_posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.top(self._features(x)[-1])

    def start_output_at(self, bias: Tensor) -> None:
        self.offset.data.copy_(bias)

    def keep_units(self, layer: int, keep: Tensor, mean: Tensor) -> None:
        if layer < len(self.groups):
            self.groups[layer].keep_units(keep)  # type: ignore[operator]
            return
        maker, rows = self.top[-1], keep.repeat(2)
        unit_removal.set_linear(maker, maker.get_parameter("weight")[rows], maker.get_parameter("bias")[rows])
        unit_removal.shrink_inputs(self.down, torch.where(keep, torch.linspace(-1, 1, 4).to(mean)[:, None], mean), keep)
        keep_prior_units(self.prior, keep, mean)
        if self.flows is not None:
            self.flows[0].keep_units(keep, mean)  # type: ignore[operator]

    def _features(self, x: Tensor, context: Tensor | None = None) -> list[Tensor]:
        """The encoder's map at each resolution, from the finest."""
        below, right = (self.patch * n - side for n, side in zip(self.grids[0], self.image_shape[1:], strict=True))
        images = F.pad(x.unflatten(1, self.image_shape), (0, right, 0, below))
        features = [
            self.up_by_class.after_first(self.up, _channels_last(F.pixel_unshuffle(images, self.patch)), context)
        ]
        for halve in self.halving:
            features.append(halve(features[-1]))
        return features

    def _output_layers(self, channels: int, planes: int) -> nn.Sequential:
        """Many planes come from a few features of each pixel, which is cheaper than from the patch."""
        direct = planes <= PIXEL_FEATURES
        patches = _conv(channels, self.patch**2 * min(planes, PIXEL_FEATURES), gain=0.3 if direct else 1.0)
        pixels = [] if direct else [nn.SiLU(), _conv(PIXEL_FEATURES, planes, 1, gain=0.1)]
        return nn.Sequential(nn.SiLU(), patches, nn.PixelShuffle(self.patch), *pixels)


def _channels_last(maps: Tensor) -> Tensor:
    return maps if is_packed(maps) else maps.contiguous(memory_format=torch.channels_last)
