"""A user's optimiser. Its state goes into the checkpoint as tensors and JSON, never as a pickle."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.models.run import Run

PREFIX = "own/"


class OwnOptimizer:
    def __init__(self, run: Run, factory: Callable[..., Any], parameters: Sequence[Tensor]) -> None:
        self.run = run
        try:
            self.optimizer = factory(list(parameters))
        except (TypeError, ValueError) as error:
            raise IwaeError(f"The optimiser cannot be built from the parameters alone: {error}") from None
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise IwaeError(
                f"optimizer returned a {type(self.optimizer).__name__}. It should build a torch optimiser, as "
                "lambda parameters: torch.optim.AdamW(parameters, 1e-3) does."
            )
        known = set(map(id, [*parameters, *run.model.parameters()]))
        if not all(id(p) in known for group in self.optimizer.param_groups for p in group["params"]):
            raise IwaeError("The optimiser holds parameters of another model. Build it from those that it is given.")
        self.rates = [float(group.get("lr") or 1.0) for group in self.optimizer.param_groups]
        closure = inspect.signature(self.optimizer.step).parameters.get("closure")
        self.needs_closure = closure is not None and closure.default is inspect.Parameter.empty
        # Loading would put the stored options in the place of those that the user has now given.
        options = [{**group, "params": len(group["params"]), "lr": None} for group in self.optimizer.param_groups]
        self.built = f"{type(self.optimizer).__name__}({', '.join(map(str, options))})"
        if run.own_optimizer is not None:
            if run.own_optimizer["built"] != self.built:
                raise IwaeError(
                    f"This run holds the state of {run.own_optimizer['built']}, so it cannot go on with {self.built}. "
                    "Keep the optimiser, or pass run.model to start a new one from these weights."
                )
            self.optimizer.load_state_dict(_rebuilt(run.own_optimizer["state"], run.optimizer_state))

    def step(self, differentiate: Callable[[], Any], lr: float) -> None:
        """Takes a step. `lr` is for the first group, and the others keep their proportion to it."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            if group.get("lr") is not None:
                group["lr"] = lr * (rate / self.rates[0])
        if self.needs_closure:
            self.optimizer.step(differentiate)
        else:
            differentiate()
            self.optimizer.step()

    def store(self) -> None:
        tensors = {key: value for key, value in self.run.optimizer_state.items() if not key.startswith(PREFIX)}
        self.run.own_optimizer = {"built": self.built, "state": _outline(self.optimizer.state_dict(), tensors, "")}
        self.run.optimizer_state = tensors


def _outline(value: Any, tensors: dict[str, Tensor], place: str) -> Any:
    """JSON in which each container says its type, and each tensor its name."""
    if isinstance(value, Tensor):
        tensors[PREFIX + place] = value
        return {"tensor": PREFIX + place}
    if isinstance(value, dict):
        items = sorted(value.items(), key=lambda item: str(item[0]))
        return {"dict": [[key, _outline(item, tensors, f"{place}.{key}")] for key, item in items]}
    if isinstance(value, list | tuple):
        items = [_outline(item, tensors, f"{place}.{index}") for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    raise IwaeError(
        f"The optimiser's state holds a {type(value).__name__}, which cannot be saved without pickle. "
        "Keep only tensors, numbers, text, lists and dicts in it."
    )


def _rebuilt(outline: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "dict":
        return {key: _rebuilt(item, tensors) for key, item in content}
    return (list if kind == "list" else tuple)(_rebuilt(item, tensors) for item in content)
