"""Choosing where PyTorch computes."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from iwae.base.errors import IwaeError

BYTES_FOR_A_CELL = 512  # 32 float32 tensors of that many cells take a quarter of the memory


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device(
            "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        )
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise IwaeError(
            f"device is {str(name)!r}, which this PyTorch installation cannot use here. "
            "Set it to cpu or auto, or install a PyTorch build for that device."
        ) from None
    return device


def memory_of(device: torch.device) -> int:
    """Returns a device's whole memory in bytes. What is free would make a resumed run divide its work anew."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return torch.get_device_module(device).get_device_properties(device).total_memory


def cells_at_once(device: torch.device, on_the_cpu: int) -> int:
    """A CPU is fastest with what fits its caches, and any other device with few and large calls."""
    return on_the_cpu if device.type == "cpu" else memory_of(device) // BYTES_FOR_A_CELL


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether `torch.compile` or `vmap` stands between the code and this tensor, so that it cannot be looked at."""
    return torch.compiler.is_compiling() or is_packed(tensor)


def is_packed(tensor: torch.Tensor) -> bool:
    return not torch.compiler.is_compiling() and torch._C._functorch.is_batchedtensor(tensor)


def is_out_of_memory(error: Exception) -> bool:
    """Whether this error says that memory ran out, on any device."""
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error)


def has_fast_bf16(name: str) -> bool:
    """Whether the processor has instructions for bfloat16, without which it is far slower than float32."""
    return name == "cpu" and (cpu_has("avx512_bf16") or cpu_has("amx_bf16"))


def cpu_has(feature: str) -> bool:
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(feature))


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
