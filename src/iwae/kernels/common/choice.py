"""Deciding between the fused back end and the reference one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.base.validation import check_choice
from iwae.kernels.common.build import Unavailable, instruction_set
from iwae.models.chain import Chain
from iwae.models.likelihoods import Bernoulli, Gaussian
from iwae.models.model import Model
from iwae.models.networks import TanhMLP

BACKENDS = ("auto", "reference", "fused")
HOOKS = (
    "_forward_hooks",
    "_forward_pre_hooks",
    "_backward_hooks",
    "_backward_pre_hooks",
    "_post_accumulate_grad_hooks",
)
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
    """Why the kernels cannot compute this model, if they cannot. They take only classes that they know exactly."""
    networks: Any = (*model.encoders, *model.decoders) if type(model) is Chain else ()
    if model.conditional:
        return "the model is conditional"
    if not networks or any(type(net) is not TanhMLP for net in networks):
        return "the networks are not the built-in MLPs"
    if model.prior is not None or model.flows is not None:
        return "the prior or the posterior is not a plain normal"
    layers = [layer for net in networks for group in (net.hidden, net.heads) for layer in group.children()]
    plain = all(type(layer) is nn.Linear and layer.bias is not None for layer in layers)
    if not plain or len(list(model.parameters())) != 2 * len(layers):
        return "the built-in MLPs have been altered"
    if any(callable(value) for module in model.modules() for value in vars(module).values()):
        return "the built-in MLPs have been altered"
    if has_hooks(model):
        return "the networks have PyTorch hooks"
    if type(model.likelihood) not in (Bernoulli, Gaussian):
        return f"the likelihood is {type(model.likelihood).__name__}, and the kernels have Bernoulli and Gaussian"
    if any(parameter.device.type != "cpu" for parameter in model.parameters()):
        return f"the model is on {model.like.device}"
    if any(parameter.dtype != torch.float32 or not parameter.is_contiguous() for parameter in model.parameters()):
        return "the weights are not contiguous float32"
    return None


def has_hooks(model: Model) -> bool:
    """Whether PyTorch would call a user's hook in a forward or backward pass."""
    global_hooks = any(getattr(nn.modules.module, f"_global{hooks}", None) for hooks in HOOKS)
    owners = (*model.modules(), *model.parameters())
    return global_hooks or any(getattr(owner, hooks, None) for owner in owners for hooks in HOOKS)


def _say(work: str, message: str) -> None:
    """Logs a message unless it repeats the last, so that evaluating in a loop does not fill the screen."""
    if _last_said.get(work) != message:
        _last_said[work] = message
        log.info(message)
