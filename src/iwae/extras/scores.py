"""Scores for restored images and for segmentations."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.validation import check_count

LUMA = (65.481, 128.553, 24.966)  # ITU-R BT.601, as in the super-resolution literature


def psnr(restored: Any, true: Any, *, border: int = 0) -> float:
    """Returns the peak signal-to-noise ratio in dB, on the luma of the images quantised to 8 bits.

    Args:
        restored: [3, height, width] RGB or [1, height, width] luma: uint8, or floats from 0 to 1.
        true: Likewise.
        border: Pixels to leave out at each edge.
    """
    restored, true = _same_shape(restored, true)
    if true.ndim != 3 or len(true) not in (1, 3) or min(true.shape[1:]) <= 2 * check_count("border", border, least=0):
        raise IwaeError(
            f"The images are {list(true.shape)}. They should be [1 or 3, H, W], and larger than the border."
        )
    error = _luma(restored) - _luma(true)
    mean_square = float(error[border : error.shape[0] - border, border : error.shape[1] - border].square().mean())
    return 10 * math.log10(255**2 / mean_square) if mean_square else math.inf


def dice(predicted: Any, target: Any, *, ignore_index: int | None = None) -> float:
    """Returns the Dice score 2 |A and B| / (|A| + |B|) of two masks, or 1 if both are empty.

    Args:
        predicted: A mask, or probabilities for the soft Dice score.
        target: A mask. Cells that are NaN do not count.
        ignore_index: Nor do cells of `target` with this value.
    """
    predicted, target = (mask.double() for mask in _same_shape(predicted, target))
    counted = ~target.isnan() if ignore_index is None else ~target.isnan() & (target != ignore_index)
    predicted, target = predicted[counted], target[counted]
    if any(((mask < 0) | (mask > 1)).any() for mask in (predicted, target)):
        raise IwaeError("Dice takes masks from 0 to 1. For class numbers, score each channel of iwae.one_hot.")
    size = float(predicted.sum() + target.sum())
    return 2 * float((predicted * target).sum()) / size if size else 1.0


def one_hot(labels: Any, classes: int, *, ignore_index: int | None = None) -> Tensor:
    """Turns labels [batch, ...] into [batch, classes, ...]. An ignored cell holds `ignore_index` in every channel."""
    labels = torch.as_tensor(labels)
    ignored = torch.zeros_like(labels, dtype=torch.bool) if ignore_index is None else labels == ignore_index
    wrong = labels[~ignored & ((labels < 0) | (labels >= check_count("classes", classes)) | (labels != labels.long()))]
    if len(wrong):
        raise IwaeError(
            f"The label {wrong[0].item()} is not a class from 0 to {classes - 1}. Raise classes, or ignore it."
        )
    channels = F.one_hot(labels.long().masked_fill(ignored, 0), classes).movedim(-1, 1).float()
    return channels.masked_fill(ignored.unsqueeze(1), ignore_index or 0)


def _same_shape(first: Any, second: Any) -> tuple[Tensor, Tensor]:
    first, second = torch.as_tensor(first).detach().cpu(), torch.as_tensor(second).detach().cpu()
    if first.shape != second.shape:
        raise IwaeError(f"The shapes {list(first.shape)} and {list(second.shape)} differ. Crop or resize one first.")
    return first, second


def _luma(image: Tensor) -> Tensor:
    levels = image.double() if image.dtype == torch.uint8 else (image.double().clamp(0, 1) * 255).round()
    return levels[0] if len(levels) == 1 else 16 + torch.tensordot(levels.new_tensor(LUMA), levels, 1) / 255
