"""Choosing where PyTorch computes."""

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
