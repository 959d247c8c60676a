"""Two settings of the process that make PyTorch faster on a CPU, and change its results only by rounding."""

import ctypes
import functools
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from iwae.base.devices import cpu_has

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
KEPT_BYTES, LARGEST_KEPT_BLOCK = 2**28, 2**25


@functools.cache
def keep_freed_memory() -> None:
    """Lets the allocator keep what a step frees. Fetching those pages anew takes up to a quarter of the next step."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        libc.mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT_BLOCK)


@contextmanager
def fastest_products(device: torch.device) -> Iterator[None]:
    """Sends float32 matrix products through oneDNN on processors where that is both faster and as exact.

    On AMD's, PyTorch's usual library leaves AVX-512 unused. The only switch for oneDNN is the permission to round to
    bfloat16, which it takes up only with AMX.
    """
    applies = device.type == "cpu" and cpu_has("avx512_bf16") and not cpu_has("amx_bf16")
    backends: Any = torch.backends
    is_left_to_us = applies and {backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision} <= {
        "none",
        "ieee",
    }
    with _rounding_allowed() if is_left_to_us and _stays_float32() else nullcontext():
        yield


@contextmanager
def _rounding_allowed() -> Iterator[None]:
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


@functools.cache
def _stays_float32() -> bool:
    values = torch.full((256, 256), 1 + 2**-12, dtype=torch.float32, device="cpu")  # which bfloat16 rounds to 1
    with _rounding_allowed():
        return bool((values @ values).min() > 256.1)
