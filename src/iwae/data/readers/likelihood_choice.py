"""Choosing the likelihood that suits some values, and holding the values to its support."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from iwae.base import large_arrays
from iwae.base.errors import IwaeError
from iwae.data.readers.examples import Examples, blocks
from iwae.data.schema import Binarisation
from iwae.data.support import EIGHT_BIT, SUPPORTS

EXACT_COUNTS = 2**24  # from here on every float32 is whole


@dataclass(frozen=True)
class Survey:
    low: float
    high: float
    whole: bool
    missing: bool
    images: bool
    stored_as_bytes: bool

    @property
    def unit(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def bits(self) -> bool:
        return self.unit and self.whole

    @property
    def pixels(self) -> bool:
        """Whether the values are 8-bit levels. Small whole numbers in a table are counts."""
        return (self.images or self.stored_as_bytes) and self.whole and self.low >= 0 and 1 < self.high <= 255


def survey(parts: Sequence[Examples]) -> Survey:
    each = [_survey_part(part) for part in parts]
    scaled = [part for part, found in zip(parts, each, strict=True) if found.unit and not found.whole]
    levels = [part for part, found in zip(parts, each, strict=True) if found.pixels]
    if scaled and levels:
        raise IwaeError(
            f"{levels[0].origin} holds 8-bit pixels, but {scaled[0].origin} runs from 0 to 1. Use one scale."
        )
    return Survey(
        low=min(found.low for found in each),
        high=max(found.high for found in each),
        whole=all(found.whole for found in each),
        missing=any(found.missing for found in each),
        images=any(found.images for found in each),
        stored_as_bytes=all(found.stored_as_bytes for found in each),
    )


def default_likelihood(found: Survey) -> tuple[str, str]:
    """The likelihood, and the reason for it."""
    if found.bits:
        return "bernoulli", "every value is 0 or 1"
    if found.pixels:
        return "discretised", "the values are 8-bit pixels; likelihood=bernoulli binarises them, as is done to MNIST"
    if found.images and found.unit:
        return "bernoulli", "the pixels run from 0 to 1; they are binarised anew on each pass"
    if not found.images and found.whole and found.low >= 0 and found.high < EXACT_COUNTS:
        return "negative_binomial", "every value is a whole number from 0 up; likelihood=gaussian suits measurements"
    return "gaussian", "the values are not bits, counts or 8-bit pixels"


def conform(parts: Sequence[Examples], found: Survey, likelihood: str, intensities: bool = True) -> Binarisation:
    """Checks the values, and gives them the type in which they are kept. `intensities` allows them under Bernoulli."""
    binarisation: Binarisation = "none"
    if likelihood == "bernoulli":
        binarisation = "dynamic" if intensities and not found.bits else "fixed"
    levels = binarisation == "dynamic" and found.pixels
    for part in parts:
        if not levels:
            _check_support(part, likelihood, binarisation, found)
        if (levels or binarisation == "fixed" or likelihood in EIGHT_BIT) and not found.missing:
            part.values = large_arrays.contiguous(part.values, np.uint8)
        elif levels:  # only bytes are read on a scale of 255
            part.values = np.divide(part.values, np.float32(255), large_arrays.empty(part.values.shape, np.float32))
        else:
            part.values = large_arrays.contiguous(part.values, np.float32)
    return binarisation


def _survey_part(part: Examples) -> Survey:
    images = part.image_shape is not None
    if part.values.dtype == np.uint8:
        return Survey(float(part.values.min()), float(part.values.max()), True, False, images, True)
    low, high, whole, missing = np.inf, -np.inf, True, False
    for start, block in blocks(part.values):
        if np.isinf(block).any():
            row, column = np.argwhere(np.isinf(block))[0]
            raise IwaeError(
                f"{part.place(start + row, column)}, is infinite, or beyond float32's 3.4e38. "
                "Correct or rescale it, or leave the cell empty."
            )
        low, high = np.fmin(low, np.fmin.reduce(block, None)), np.fmax(high, np.fmax.reduce(block, None))
        whole = whole and not (np.floor(block) < block).any()
        missing = missing or bool(np.isnan(block).any())
    return Survey(float(low), float(high), whole, missing, images, False)


def _check_support(part: Examples, likelihood: str, binarisation: Binarisation, found: Survey) -> None:
    support, holds = SUPPORTS[likelihood]
    if binarisation == "dynamic":
        support = "bits, intensities from 0 to 1, or images (see image_shape) of whole numbers from 0 to 255"
    # Blame the one pixel that is out of range, not the first that is above 1.
    top = 255 if found.images and found.whole else 1
    for start, block in blocks(part.values):
        x = torch.from_numpy(block.astype(np.float32))
        inside = (x >= 0) & (x <= top) if binarisation == "dynamic" else holds(x)
        outside = ~(inside | x.isnan())
        if outside.any():
            row, column = outside.nonzero()[0].tolist()
            raise IwaeError(
                f"{part.place(start + row, column)}, holds {x[row, column].item():.7g}, but the {likelihood} "
                f"likelihood takes only {support}. Correct the value, or use a likelihood that suits the data."
            )
