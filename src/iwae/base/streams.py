"""Named random streams.

Each number is a hash of its address: (seed, purpose, position), then example, sample and unit. So a draw does not
depend on batching, chunking, threads or what was drawn before, and a checkpoint needs no generator state.
Where an address holds a tensor, the draw is made on its device. `kernels/common/random.h` computes the same numbers.
"""

import hashlib
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from iwae.base.uint64 import Words, as_float, as_words, constant, low_half, shifted


def stream(seed: int, purpose: str, *position: int) -> int:
    address = "/".join(map(str, (seed, purpose, *position)))
    return int.from_bytes(hashlib.blake2b(address.encode(), digest_size=8).digest(), "little")


def generator(key: int) -> torch.Generator:
    return torch.Generator().manual_seed(key)


def permutation(key: int, size: int) -> NDArray[np.int64]:
    return np.argsort(children(key, np.arange(size)), kind="stable")


def children(keys: int | Words, indices: ArrayLike | Tensor) -> Words:
    """Output number `index` of the SplitMix64 generator that each key starts: [*keys, indices]."""
    starts, steps = as_words(keys, indices), as_words(indices, keys) + 1
    z = starts[..., None] + steps * constant(0x9E3779B97F4A7C15, steps)
    z = (z ^ shifted(z, 30)) * constant(0xBF58476D1CE4E5B9, z)
    z = (z ^ shifted(z, 27)) * constant(0x94D049BB133111EB, z)
    return z ^ shifted(z, 31)


def uniform(keys: Words, columns: ArrayLike | Tensor) -> Tensor:
    """Multiples of 2^-24 in [0, 1): [*keys, columns]."""
    return as_float(_bits(keys, columns), 8).mul_(2.0**-24)


def normal(keys: Words, columns: ArrayLike | Tensor) -> Tensor:
    """Standard normal draws by the Box-Muller transform, which reach 6.6 sigma: [*keys, columns]."""
    first = _bits(keys, columns)
    second = _mix(first + low_half(keys)[..., None])
    radius = as_float(first, 1).add_(0.5).mul_(2.0**-31).log_().mul_(-2).sqrt_()
    return radius.mul_(as_float(second, 8).add_(0.5).mul_(math.pi * 2.0**-24).cos_())


def _bits(keys: Words, columns: ArrayLike | Tensor) -> Words:
    low, high = low_half(keys)[..., None], low_half(shifted(keys, 32))[..., None]
    bits = _mix(low + low_half(as_words(columns, keys)) * constant(0x9E3779B9, low))
    bits ^= high
    return _mix(bits)


def _mix(z: Words) -> Words:
    """A 32-bit bijection with full avalanche, in place. The constants are those of Wellons' lowbias32."""
    z ^= shifted(z, 16)
    z *= constant(0x7FEB352D, z)
    z ^= shifted(z, 15)
    z *= constant(0x846CA68B, z)
    z ^= shifted(z, 16)
    return z


@dataclass(frozen=True)
class KeyedNoise:
    """The posterior's noise for some examples and samples of one stream."""

    key: int
    examples: Words
    samples: range

    def __call__(self, layer: int, units: ArrayLike | Tensor) -> Tensor:
        """[examples, samples, units]. A pruned model passes its units' original indices, and so keeps their noise."""
        layer_key = int(children(self.key, [layer])[0])
        return normal(children(children(layer_key, self.examples), self.samples), units)


def seed_globals(key: int) -> None:
    """Seeds the global generators, from which users' code draws for dropout and augmentation."""
    torch.default_generator.manual_seed(key)
    for accelerator in _accelerators():
        getattr(accelerator, "manual_seed_all", accelerator.manual_seed)(key)
    np.random.seed(key % 2**32)
    random.seed(key)


@contextmanager
def borrowed_globals(key: int) -> Iterator[None]:
    """Seeds the global generators and makes cuDNN deterministic. Afterwards all is as it was."""
    cudnn = torch.backends.cudnn
    states = torch.get_rng_state(), np.random.get_state(), random.getstate(), (cudnn.deterministic, cudnn.benchmark)
    on_devices = [(own, n, own.get_rng_state(n)) for own in _accelerators() for n in range(own.device_count())]
    seed_globals(key)
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
        cudnn.deterministic, cudnn.benchmark = states[3]
        for accelerator, device, state in on_devices:
            accelerator.set_rng_state(state, device)


def _accelerators() -> list[Any]:
    """PyTorch's modules for the kinds of GPU that may be in use. Seeding an unused one would start it."""
    return [own for own in (torch.cuda, torch.xpu) if own.is_initialized()] + [torch.mps] * torch.mps.is_available()
