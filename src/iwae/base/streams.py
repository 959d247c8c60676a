"""Named random streams.

Each number is a hash of its address: (seed, purpose, position), then example, sample and unit. So a draw does not
depend on batching, chunking, threads or what was drawn before, and a checkpoint needs no generator state.
`kernels/common/random.h` computes the same numbers.
"""

import hashlib
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Keys = NDArray[np.uint64]


def stream(seed: int, purpose: str, *position: int) -> int:
    address = "/".join(map(str, (seed, purpose, *position)))
    return int.from_bytes(hashlib.blake2b(address.encode(), digest_size=8).digest(), "little")


def generator(key: int) -> torch.Generator:
    return torch.Generator().manual_seed(key)


def permutation(key: int, size: int) -> NDArray[np.int64]:
    return np.argsort(children(key, np.arange(size)), kind="stable")


def children(keys: int | Keys, indices: ArrayLike) -> Keys:
    """Output number `index` of the SplitMix64 generator that each key starts: [*keys, indices]."""
    steps = (np.asarray(indices).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = np.asarray(keys, dtype=np.uint64)[..., None] + steps
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def uniform(keys: Keys, columns: ArrayLike) -> Tensor:
    """Multiples of 2^-24 in [0, 1): [*keys, columns]."""
    return _as_float(_bits(keys, columns), 8).mul_(2.0**-24)


def normal(keys: Keys, columns: ArrayLike) -> Tensor:
    """Standard normal draws by the Box-Muller transform, which reach 6.6 sigma: [*keys, columns]."""
    first = _bits(keys, columns)
    second = _mix(first + keys.astype(np.uint32)[..., None])
    radius = _as_float(first, 1).add_(0.5).mul_(2.0**-31).log_().mul_(-2).sqrt_()
    return radius.mul_(_as_float(second, 8).add_(0.5).mul_(math.pi * 2.0**-24).cos_())


def _bits(keys: Keys, columns: ArrayLike) -> NDArray[np.uint32]:
    low, high = keys.astype(np.uint32)[..., None], (keys >> np.uint64(32)).astype(np.uint32)[..., None]
    bits = _mix(low + np.asarray(columns).astype(np.uint32) * np.uint32(0x9E3779B9))
    bits ^= high
    return _mix(bits)


def _mix(z: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A 32-bit bijection with full avalanche, in place. The constants are those of Wellons' lowbias32."""
    z ^= z >> np.uint32(16)
    z *= np.uint32(0x7FEB352D)
    z ^= z >> np.uint32(15)
    z *= np.uint32(0x846CA68B)
    z ^= z >> np.uint32(16)
    return z


def _as_float(bits: NDArray[np.uint32], dropped: int) -> Tensor:
    return torch.from_numpy((bits >> np.uint32(dropped)).view(np.int32).astype(np.float32))


@dataclass(frozen=True)
class KeyedNoise:
    """The posterior's noise for some examples and samples of one stream."""

    key: int
    examples: NDArray[np.int64]
    samples: range

    def __call__(self, layer: int, units: ArrayLike) -> Tensor:
        """[examples, samples, units]. A pruned model passes its units' original indices, and so keeps their noise."""
        layer_key = int(children(self.key, [layer])[0])
        samples = np.arange(self.samples.start, self.samples.stop)
        return normal(children(children(layer_key, self.examples), samples), units)


def seed_globals(key: int) -> None:
    """For users' code (dropout, augmentation), which draws from the global generators."""
    torch.default_generator.manual_seed(key)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(key)
    np.random.seed(key % 2**32)
    random.seed(key)


@contextmanager
def borrowed_globals(key: int) -> Iterator[None]:
    """Seeds the global generators, and hands them back as they were."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    on_gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    seed_globals(key)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
        for device, state in enumerate(on_gpus):
            torch.cuda.set_rng_state(state, device)
