"""Reading the authors' `training_stateN.pkl` files, which are Python 2 pickles of Theano objects."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.files import PathLike
from iwae.data.schema import Schema
from iwae.models.architectures import assemble
from iwae.models.run import Position, Run
from iwae.training.optimizers.building import BETAS

STEPS_PER_EPOCH = {"mnist": 2980, "omniglot": 1150, "mnist_fixed": 2500}


class Inert:
    """Stands in for every class and function that a file names, NumPy's too. It only keeps what it is given."""

    arguments: tuple[Any, ...]
    state: Any
    entries: list[Any]

    def __new__(cls, *arguments: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, []
        return self

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def __getitem__(self, field: str) -> Any:
        return self.state[field]

    def append(self, item: Any) -> None:
        self.entries.append(item)


class InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (Inert,), {})


def import_checkpoint(path: PathLike, dataset: str = "mnist") -> Run:
    """The model and Adam's state. The file does not record its data set, nor k or the objective."""
    if not Path(path).is_file():
        raise IwaeError(f"There is no file at {path}. Check the path.")
    try:
        with Path(path).open("rb") as file:
            model, optimizer, *_ = InertUnpickler(file, encoding="latin1").load()
        run = _convert(model, optimizer, dataset)
    except Exception as error:  # a damaged pickle can fail in almost any way
        reason = error if isinstance(error, IwaeError) else "it is truncated, damaged, or holds something else"
        raise IwaeError(
            f"Cannot import {path}: {reason}. Give a whole training_stateN.pkl of the authors' program."
        ) from None
    return run


def _convert(stored: Inert, optimizer: Inert, dataset: str) -> Run:
    # Their decoders are listed from the top down.
    networks = {"encoders": map(_linears, stored["q_layers"]), "decoders": map(_linears, stored["p_layers"][::-1])}
    variables: dict[str, Inert] = {}
    widths = {}
    for side, chain in networks.items():
        for layer, linears in enumerate(chain):
            widths[side, layer] = [
                len(_tensor(linear["b"], "bias")) for name, linear in linears.items() if name[:6] == "hidden"
            ]
            for name, linear in linears.items():
                variables |= {f"{side}.{layer}.{name}.weight": linear["W"], f"{side}.{layer}.{name}.bias": linear["b"]}
    weights = {name: _tensor(variable, name) for name, variable in variables.items()}
    layers = range(len(stored["q_layers"]))
    architecture: dict[str, Any] = {
        "kind": "mlp",
        "latent": [len(weights[f"encoders.{layer}.heads.mean.bias"]) for layer in layers],
    }
    architecture |= {f"{side[:-1]}_hidden": [widths[side, layer] for layer in layers] for side in networks}
    binarisation: Any = "fixed" if dataset == "mnist_fixed" else "dynamic"
    model = assemble(architecture, Schema(dataset, "bernoulli", binarisation, 784, (1, 28, 28), builtin=True))
    model.load_state_dict(weights)

    if (optimizer["beta_1"], optimizer["beta_2"]) != BETAS["released_adam"]:
        raise IwaeError("its Adam has other betas than the released program's")
    state: dict[str, Tensor] = {}
    # They ascend the bound and we descend the loss, so the first moment changes sign.
    for slot, field, sign in (("exp_avg", "first_moments", -1), ("exp_avg_sq", "second_moments", 1)):
        moments = dict(_pairs(optimizer[field]))
        state |= {f"{name}/{slot}": sign * _tensor(moments[variable], name) for name, variable in variables.items()}
    if any(moment.shape != weights[name.partition("/")[0]].shape for name, moment in state.items()):
        raise IwaeError("its moments do not match its weights")
    steps = int(_array(optimizer["timestep"]["container"]["storage"][0]).item()) - 1
    position = Position(steps // STEPS_PER_EPOCH[dataset], steps)
    return Run(model, position, settings={"optimizer": "released_adam"}, optimizer_state=state)


def _linears(sampler: Inert) -> dict[str, Inert]:
    """Returns the linear layers under our names. Anything but tanh between them is refused."""
    if type(sampler).__name__ == "BernoulliSampler":
        *body, logits, _ = sampler["mean_network"]["layers"]
        heads = {"heads.logits": logits}
    else:
        body = sampler["h_network"]["layers"]
        heads = {"heads.mean": sampler["mean_network"], "heads.log_sigma": sampler["sigma_network"]["layers"][0]}
    if [type(layer).__name__ for layer in body] != ["Linear", "Tanh"] * (len(body) // 2):
        raise IwaeError("its hidden layers are not linear layers with tanh")
    return {f"hidden.{index}": linear for index, linear in enumerate(body[::2])} | heads


def _pairs(mapping: Any) -> Any:
    if isinstance(mapping, dict):
        return mapping.items()
    return mapping.arguments[0] if mapping.arguments else mapping.entries


def _tensor(variable: Inert, name: str) -> Tensor:
    """Their weights are [inputs, outputs], and their biases [1, outputs]."""
    values = _array(variable["container"]["storage"][0])
    if not np.isfinite(values).all():
        raise IwaeError("it holds NaN or infinite values")
    return torch.from_numpy((values.ravel() if name.endswith("bias") else values.T).astype(np.float32, order="C"))


def _array(stored: Inert) -> np.ndarray:
    if stored.state is None:  # an array that was on a GPU is stored as a call on a NumPy array
        stored = stored.arguments[0]
    _, shape, dtype, column_major, content = stored.state
    if (kind := dtype.arguments[0]) not in ("f4", "f8", "i4", "i8"):
        raise IwaeError("it holds arrays that are not numbers")
    order = ">" if dtype.state[1] == ">" else "<"
    return np.frombuffer(content.encode("latin1"), order + kind).reshape(shape, order="F" if column_major else "C")
