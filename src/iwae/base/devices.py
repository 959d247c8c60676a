"""Choosing where PyTorch computes."""

import torch

from iwae.base.errors import IwaeError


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


def has_fast_bf16(name: str) -> bool:
    """Without instructions for it, bfloat16 is far slower than float32."""
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return name == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
