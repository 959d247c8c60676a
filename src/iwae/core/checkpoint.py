"""Checkpoints: a model, and all that training needs to go on. Equal numbers give equal bytes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn

from iwae.core.architectures import assemble
from iwae.core.data import Description
from iwae.core.errors import DivergedError, IwaeError
from iwae.core.files import PathLike
from iwae.core.model import Model
from iwae.core.run import Position, Run
from iwae.core.tensorfile import read_tensors, write_tensors


def save(run: Run | Model, path: PathLike) -> None:
    """Writes a run, or a model alone. The file at `path` is replaced only once the new one is whole."""
    run = Run(run) if isinstance(run, Model) else run
    if not isinstance(run, Run):
        raise IwaeError(f"iwae.save takes a run or a model and then a path, not a {type(run).__name__}.")
    model = run.model
    if not all(tensor.isfinite().all() for tensor in (*model.parameters(), *run.optimizer_state.values())):
        raise DivergedError(run.step)
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"optimizer/{name}": tensor for name, tensor in run.optimizer_state.items()}
    if run.carried is not None:
        tensors["carried"] = run.carried
    header = {
        "architecture": model.architecture,
        "units": model.units,
        "data": asdict(model.description),
        "settings": run.settings,
        "position": asdict(run.position),
        "history": run.history,
        "hook_state": run.hook_state,
    }
    write_tensors(path, "checkpoint", header, tensors)


def load(path: PathLike, model: Model | None = None) -> Run:
    """Reads a checkpoint. A file never names code to run, so for your own networks pass a `model` built like the saved
    one: the run holds a copy of it, with the stored weights."""
    header, tensors = read_tensors(path, "checkpoint")
    description = Description.from_json(header["data"])
    if model is not None:
        model = copy.deepcopy(model)
        model.description = description
    elif header["architecture"]["kind"] in ("mlp", "conv"):
        model = assemble(header["architecture"], description)
    else:
        raise IwaeError(
            f"{path} holds a model made of its author's own networks, and a checkpoint never runs code. "
            "Build the same networks with iwae.custom, then call iwae.load(path, model=that_model)."
        )
    _load_weights(model, section(tensors, "model/"), header, path)
    position, optimizer_state = Position(**header["position"]), section(tensors, "optimizer/")
    return Run(
        model,
        position,
        header["history"],
        header["settings"],
        optimizer_state,
        tensors.get("carried"),
        header["hook_state"],
    )


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def set_linear(linear: nn.Linear, weight: Tensor, bias: Tensor | None) -> None:
    """Gives a linear layer new weights, of any size."""
    trainable = linear.weight.requires_grad
    linear.out_features, linear.in_features = weight.shape
    linear.weight = nn.Parameter(weight.detach().clone(), trainable)
    if bias is not None:
        linear.bias = nn.Parameter(bias.detach().clone(), trainable)


def _load_weights(model: Model, weights: dict[str, Tensor], header: dict[str, Any], path: PathLike) -> None:
    sizes = [None if units is None else len(units) for units in header["units"]]
    if sizes != header["architecture"]["latent"] and header["architecture"] == model.architecture:
        for name, module in model.named_modules():  # pruned: the layers around the latent units have shrunk
            if isinstance(module, nn.Linear) and f"{name}.weight" in weights:
                set_linear(module, weights[f"{name}.weight"], weights.get(f"{name}.bias"))
    expected = model.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not in the model" for name in weights if name not in expected]
    problems += [
        f"{name} is {list(weights[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in expected.items()
        if name in weights and weights[name].shape != tensor.shape
    ]
    if problems:
        raise IwaeError(f"{path} does not match the model: {'; '.join(problems[:5])}. Build the model as it was saved.")
    model.to(weights[next(model.named_parameters())[0]].dtype).load_state_dict(weights)
    model.units = header["units"]
