"""Deciding between the fused back end and the reference one."""

from collections.abc import Callable

import torch
from torch import nn

from iwae.core.errors import IwaeError
from iwae.core.model import Model
from iwae.core.networks import TanhMLP
from iwae.core.progress import log
from iwae.core.validation import check_choice
from iwae.kernels.common.build import Unavailable, instruction_set

BACKENDS = ("auto", "reference", "fused")
_last_said: dict[str, str] = {}


def choose_backend(requested: str, work: str, obstacle: Callable[[], str | None], load: Callable[[], object]) -> str:
    """Returns "fused" or "reference", and says which."""
    check_choice("backend", requested, BACKENDS)
    if requested == "reference":
        return requested
    if (reason := obstacle()) is None:
        try:
            load()
        except Unavailable as error:
            reason = str(error)
    if reason is None:
        _say(work, f"{work} runs on the fused back end ({instruction_set()}).")
        return "fused"
    if requested == "fused":
        raise IwaeError(f"The fused back end cannot run: {reason}. Set backend to auto or reference to use PyTorch.")
    _say(work, f"{work} runs on the slower reference back end: {reason}.")
    return "reference"


def model_obstacle(model: Model) -> str | None:
    """Why the kernels cannot compute this model, if they cannot."""
    networks = (*model.encoders, *model.decoders)
    if model.conditional or model.architecture["kind"] != "mlp" or any(type(net) is not TanhMLP for net in networks):
        return "the networks are not the built-in MLPs"
    layers = [layer for net in networks for group in net.children() for layer in group.children()]
    tied = len(list(model.parameters())) < 2 * len(layers)
    if tied or any(type(layer) is not nn.Linear or layer.bias is None for layer in layers):
        return "the built-in MLPs have been altered"
    if any(module._forward_hooks or module._forward_pre_hooks for module in model.modules()):
        return "the networks have PyTorch hooks"
    if model.likelihood.name not in ("bernoulli", "gaussian"):
        return f"the likelihood is {model.likelihood.name}, and the kernels have bernoulli and gaussian"
    if any(parameter.device.type != "cpu" for parameter in model.parameters()):
        return f"the model is on {model.like.device}"
    if any(parameter.dtype != torch.float32 or not parameter.is_contiguous() for parameter in model.parameters()):
        return "the weights are not contiguous float32"
    return None


def _say(work: str, message: str) -> None:
    """Not again while it stays the same, so that evaluating in a loop does not fill the screen."""
    if _last_said.get(work) != message:
        _last_said[work] = message
        log.info(message)
