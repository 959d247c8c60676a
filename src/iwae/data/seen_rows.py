"""Recognising a model's training rows in any file, without storing them.

The record is a Bloom filter over the rows' content, so it survives renaming, reordering and edits to other rows. No
row can be read from it. Where so few different rows are possible that someone could try them all, the filter is made
coarse, and most rows that it accepts were never in the data.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from iwae.base import streams
from iwae.data.splits import Split

FEWEST_HASHES, MOST_HASHES = 4, 24  # each halves the rate of false matches
DECOY_BITS = 10  # among all possible rows, 2^10 false matches for each true one
VALUES_AT_ONCE, EVIDENCE = 2**20, 1e-3


@dataclass(frozen=True)
class SeenRows:
    bits: bytes
    hashes: int
    repeated_share: float  # of the training rows that equal another, as new rows will by chance

    @classmethod
    def of(cls, split: Split) -> "SeenRows":
        keys, counts = np.unique(_row_keys(split), return_counts=True)
        hashes = int(np.clip(_bits_in_a_row(split) - math.log2(len(keys)) - DECOY_BITS, FEWEST_HASHES, MOST_HASHES))
        bits = np.zeros(8 * math.ceil(len(keys) * hashes / math.log(2) / 8), bool)
        for places in _places(keys, hashes, len(bits)):
            bits[places] = True
        return cls(np.packbits(bits).tobytes(), hashes, float(counts[counts > 1].sum() / len(split)))

    def among(self, split: Split) -> NDArray[np.bool_]:
        """Returns which of these rows were trained on: none, if no more of them match than chance explains."""
        from scipy.special import bdtrc

        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8)).astype(bool)
        found = np.concatenate([bits[places].all(1) for places in _places(_row_keys(split), self.hashes, len(bits))])
        chance = min(bits.mean() ** self.hashes + self.repeated_share, 1.0)
        return found & (bdtrc(found.sum() - 1, len(found), chance) < EVIDENCE)


def seen_among(records: Sequence[SeenRows], split: Split) -> NDArray[np.bool_]:
    """Returns which of these rows any of the records holds."""
    return np.any([np.zeros(len(split), bool), *(record.among(split) for record in records)], axis=0)


def _row_keys(split: Split) -> NDArray[np.uint64]:
    """A 64-bit hash of each row, which is the same whether its values are stored as bytes or as floats."""
    keys = []
    for values in split.values.flatten(1).split(max(1, VALUES_AT_ONCE // split.values[0].numel())):
        if split.dynamic:
            levels = values if values.dtype == torch.uint8 else (255 * values).round().nan_to_num(0.0).byte()
            words = np.pad(levels.numpy(), [(0, 0), (0, -levels.shape[1] % 4)])
        else:
            words = (values.float().nan_to_num(math.inf) + 0.0).numpy()  # which also joins 0 and -0
        words = np.ascontiguousarray(words).view(np.uint32).astype(np.uint64)
        keys.append(words @ np.asarray(streams.children(0, np.arange(words.shape[1]))))
    return np.concatenate(keys)


def _places(keys: NDArray[np.uint64], hashes: int, size: int) -> Iterator[NDArray[np.uint64]]:
    for part in np.array_split(keys, len(keys) * hashes // VALUES_AT_ONCE + 1):
        yield np.asarray(streams.children(part, np.arange(hashes))) % np.uint64(size)


def _bits_in_a_row(split: Split) -> float:
    """About log2 of the number of possible rows: each column has a value for every finest step in its range."""
    if split.schema.image_shape:
        return math.inf
    values = np.sort(split.subset(1000).values.flatten(1).numpy().astype(float), axis=0)
    steps = np.nan_to_num(np.diff(values, axis=0))
    return float(np.log2(1 + steps.sum(0) / steps.min(0, initial=np.inf, where=steps > 0)).sum())
