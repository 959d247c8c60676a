"""Optimisers. Their state lives in the run, under the parameters' names, so that every back end shares it."""

from typing import Any

import torch
from torch import Tensor, nn

from iwae.base.errors import IwaeError
from iwae.base.import_paths import label
from iwae.models.run import Run
from iwae.training.optimizers.fused_adam import CpuAdam
from iwae.training.optimizers.own import OwnOptimizer
from iwae.training.optimizers.released_adam import ReleasedAdam
from iwae.training.optimizers.soap import Soap, layers_of
from iwae.training.settings import BETAS, Settings

TORCH = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD, "rmsprop": torch.optim.RMSprop}
UNAVERAGED, USUAL_NORM = "unaveraged", "usual_gradient_norm"


def trainable(run: Run) -> dict[str, Tensor]:
    """Returns the parameters that learn: the model's, and those of an objective that is a module."""
    named: dict[str, Tensor] = dict(run.model.named_parameters())
    named |= {f"objective.{name}": tensor for name, tensor in _objective_tensors(run).items()}
    return {name: parameter for name, parameter in named.items() if parameter.requires_grad}


def _objective_tensors(run: Run) -> dict[str, Tensor]:
    """Returns the objective's tensors, without those that it shares with the model."""
    if run.objective is None:
        return {}
    taken = set(map(id, run.model.state_dict(keep_vars=True).values()))
    return {name: own for name, own in run.objective.state_dict(keep_vars=True).items() if id(own) not in taken}


def _attach_objective(run: Run, objective: Any) -> None:
    """A module takes over the run's stored values, if they are of its shape. From then on the run holds its tensors."""
    owner = getattr(objective, "func", objective)
    owner = getattr(owner, "__self__", owner)
    run.objective = owner.to(run.model.like) if isinstance(owner, nn.Module) else None
    own, stored = _objective_tensors(run), run.objective_state
    if {name: tensor.shape for name, tensor in own.items()} == {name: tensor.shape for name, tensor in stored.items()}:
        for name, tensor in own.items():
            tensor.detach().copy_(stored[name].detach())
    run.objective_state = own


def prepare_state(run: Run, settings: Settings) -> None:
    """Creates the slots that the run lacks, and moves the others to their parameters."""
    previous, present = run.settings.get("optimizer"), settings.stored()["optimizer"]
    if run.optimizer_state and previous != present and not (isinstance(previous, dict) and isinstance(present, dict)):
        raise IwaeError(
            f"This run holds the state of the optimiser {label(previous)}, so it cannot go on with {label(present)}. "
            "Keep the optimiser, or pass run.model to start a new one from these weights."
        )
    _attach_objective(run, settings.objective)
    if not trainable(run):
        raise IwaeError("The model has no trainable parameters. Set requires_grad on those that should learn.")
    slots = _fresh_state(trainable(run), settings)
    if settings.average:
        slots |= {f"{name}/{UNAVERAGED}": parameter.detach().clone() for name, parameter in trainable(run).items()}
    else:  # a run that stops averaging goes on from the average
        run.optimizer_state = {key: item for key, item in run.optimizer_state.items() if not key.endswith(UNAVERAGED)}
    if settings.clip_spikes:
        slots[USUAL_NORM] = run.model.like.new_zeros(())
    for key, fresh in slots.items():
        stored = run.optimizer_state.get(key, fresh)
        if stored.shape != fresh.shape:
            raise IwaeError(
                f"The optimiser's {key} is {list(stored.shape)}, but the parameters need {list(fresh.shape)}. "
                "Train the same parameters as before, or pass run.model to start a new optimiser."
            )
        run.optimizer_state[key] = fresh if stored is fresh else fresh.detach().copy_(stored)


def own_rate(run: Run, settings: Settings) -> float | None:
    """The rate that a user's optimiser was built with. Building it also finds its faults."""
    if not callable(settings.optimizer):
        return None
    return OwnOptimizer(run, settings.optimizer, list(trainable(run).values())).rates[0]


def build_optimizer(run: Run, settings: Settings) -> Any:
    """An optimiser that updates `run.optimizer_state` in place."""
    parameters = trainable(run)
    if settings.optimizer == "soap":
        return Soap(parameters, run.optimizer_state, run.step, settings.precision == "bf16")
    theta = list(parameters.values())
    if settings.optimizer == "released_adam" or (settings.optimizer in BETAS and theta[0].is_cpu):
        m, v = ([run.optimizer_state[f"{name}/{slot}"] for name in parameters] for slot in _slots(settings))
        if settings.optimizer == "released_adam":
            return ReleasedAdam(theta, m, v, run.step)
        return CpuAdam(theta, m, v, run.step, decoupled=settings.optimizer == "adamw")
    kind, fused = TORCH[str(settings.optimizer)], settings.optimizer in BETAS
    optimizer = kind(parameters.values(), **settings.hyperparameters(0.0), **({"fused": True} if fused else {}))
    for name, parameter in parameters.items():
        state = {slot: run.optimizer_state[f"{name}/{slot}"] for slot in _slots(settings)}
        step = torch.tensor(float(run.step), device=parameter.device if fused else "cpu")
        optimizer.state[parameter] = state | {"step": step}
    return optimizer


def _fresh_state(parameters: dict[str, Tensor], settings: Settings) -> dict[str, Tensor]:
    if callable(settings.optimizer):
        return {}
    if settings.optimizer == "soap":
        return {key: value for layer in layers_of(parameters) for key, value in layer.fresh_state().items()}
    return {
        f"{name}/{slot}": torch.full_like(parameter, start)
        for name, parameter in parameters.items()
        for slot, start in _slots(settings).items()
    }


def _slots(settings: Settings) -> dict[str, float]:
    if settings.optimizer in BETAS:
        return {"exp_avg": 0.0, "exp_avg_sq": 1.0 if settings.optimizer == "released_adam" else 0.0}
    return {"momentum_buffer": 0.0} | ({"square_avg": 0.0} if settings.optimizer == "rmsprop" else {})
