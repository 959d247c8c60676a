"""Random flips and shifts of training images. Both only move pixels, so every value stays one that the data hold."""

from collections.abc import Sequence

import torch
from torch import Tensor

SHIFT_SHARE = 1 / 16  # of a side, and at least one pixel


def augmented(x: Tensor, image_shape: Sequence[int], kinds: Sequence[str], uniform: Tensor) -> Tensor:
    """Returns the batch with each image changed by its three `uniform` draws. A shift repeats the edge's pixels."""
    height, width = image_shape[-2:]
    rows, columns = (_sources(side, "shift" in kinds, uniform[:, n]) for n, side in enumerate((height, width)))
    if "flip" in kinds:
        columns = torch.where(uniform[:, 2:] < 0.5, columns.flip(1), columns)
    pixels = (rows[:, :, None] * width + columns[:, None]).flatten(1)
    return x.reshape(len(x), -1, height * width).take_along_dim(pixels[:, None], 2).reshape(x.shape)


def _sources(side: int, shifts: bool, uniform: Tensor) -> Tensor:
    """For each image, the place along one side that each place takes its pixel from."""
    most = max(1, round(SHIFT_SHARE * side)) if shifts else 0
    offsets = (uniform * (2 * most + 1)).long() - most
    return (torch.arange(side, device=uniform.device) + offsets[:, None]).clamp(0, side - 1)
