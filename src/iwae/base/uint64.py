"""Unsigned words that wrap around: in NumPy, or on a device.

PyTorch has no arithmetic on unsigned words, so a tensor holds the same bits as signed numbers. Only shifts differ.
"""

from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Words: TypeAlias = Any
"""A NumPy array of uint64 or uint32, or a tensor of int64 or int32."""


def placed(indices: Any, device: torch.device) -> Words:
    """Moves indices to the device on which they will key random draws. On the CPU they stay in NumPy."""
    return indices if device.type == "cpu" else torch.as_tensor(indices, device=device)


def as_words(values: Any, beside: Any) -> Words:
    """Returns 64-bit words, on the device of `beside` if that is a tensor. A range gets there without a copy."""
    if isinstance(values, Tensor):
        return values
    if not isinstance(beside, Tensor):
        numbers = np.arange(values.start, values.stop) if isinstance(values, range) else np.asarray(values)
        return numbers.astype(np.uint64)
    if isinstance(values, range):
        return torch.arange(values.start, values.stop, device=beside.device)
    if isinstance(values, int):
        return beside.new_full((), constant(values, beside))
    return torch.as_tensor(values, dtype=torch.int64, device=beside.device)


def constant(value: int, like: Words) -> Any:
    if not isinstance(like, Tensor):
        return like.dtype.type(value)
    span = 1 << 8 * like.itemsize
    return value if 2 * value < span else value - span


def shifted(words: Words, bits: int) -> Words:
    """Shifts words to the right, with zeros coming in."""
    if isinstance(words, Tensor):
        return (words >> bits).bitwise_and_((1 << (8 * words.itemsize - bits)) - 1)
    return words >> words.dtype.type(bits)


def low_half(words: Words) -> Words:
    return words.to(torch.int32) if isinstance(words, Tensor) else words.astype(np.uint32)


def as_float(words: Words, dropped: int) -> Tensor:
    """32-bit words without their lowest bits."""
    kept = shifted(words, dropped)
    return kept.float() if isinstance(kept, Tensor) else torch.from_numpy(kept.view(np.int32).astype(np.float32))
