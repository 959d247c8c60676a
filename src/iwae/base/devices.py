"""Choosing where PyTorch computes."""

import torch

from iwae.base.errors import IwaeError


def resolve_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise IwaeError(
            f"device is {str(name)!r}, which this PyTorch installation cannot use here. "
            "Set it to cpu or auto, or install a PyTorch build for that device."
        ) from None
    return device
