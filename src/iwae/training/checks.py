"""Trials before training: whether a model suits its objective, and whether a step can be replayed or packed."""

import copy
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import IterableDataset

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.kernels.common.choice import has_hooks
from iwae.models.densities import Foreign
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training import distributed
from iwae.training.feeds import Feed, SplitFeed
from iwae.training.settings import Settings
from iwae.training.step import Step


def check_trainable(model: Model, train: Any, settings: Settings) -> None:
    if isinstance(getattr(train, "dataset", train), IterableDataset):
        return  # a look would use up examples of a stream
    with model.evaluating(), streams.borrowed_globals(0):
        if (first := next(model.batches(train, 2, seed=0), None)) is None:
            raise IwaeError("The training data gave no batch. Check the DataLoader.")
        batch, context = first
        trace = model.infer(batch.x, streams.KeyedNoise(0, batch.examples, range(1)), 1, context)
        for layer, (q, h) in enumerate(zip(trace.posteriors, trace.latents, strict=True)):
            if not isinstance(q, Foreign):
                continue
            name = f"The posterior of layer {layer + 1}, a {type(q.distribution).__name__},"
            if settings.built_in_objective and not q.reparameterised:
                raise IwaeError(
                    f"{name} has no rsample, so no gradient would reach the encoder. "
                    "Use a distribution that has, or an objective of your own."
                )
            if settings.path_only and not q.scores_other_values(h):
                raise IwaeError(
                    f"{name} has no inverse, so it cannot give log q at a fixed h, which DReG and STL need. "
                    "Use objective=iwae, or a flow of coupling layers."
                )


def is_replayable(run: Run, feed: Feed, settings: Settings, packed: bool = False) -> bool:
    """Whether a step depends only on the weights and the batch, so that its Python code need not run for each.

    Two steps on a copy of the model must agree, draw no random number, and change no attribute of a module.
    """
    own_schedule = callable(settings.kl_weight)
    if not isinstance(feed, SplitFeed) or distributed.processes() > 1 or own_schedule or has_hooks(run.model):
        return False
    with streams.borrowed_globals(0):
        model, objective, function = copy.deepcopy((run.model, run.objective, settings.objective))
        trial, batch = Run(model, objective=objective), next(feed.batches(0, 0, settings))
        step = Step(
            [trial] * (1 + packed),
            [settings.model_copy(update={"compile": None, "objective": function})] * (1 + packed),
        )
        inputs = {name: torch.stack([own, own]) if packed else own for name, own in batch.inputs.items()}
        before = _draws_and_attributes(step.train(), batch.x)
        try:
            first, second = (step(inputs, run.step)[0] for _ in range(2))
        except (RuntimeError, ValueError):  # vmap cannot follow code that looks at values
            return False
        return bool(first == second) and _draws_and_attributes(step, batch.x) == before


def python_state(network: nn.Module) -> list[Any]:
    """Returns the modules' plain attributes, which a graph would hold as constants."""
    values = (value for module in network.modules() for name, value in vars(module).items() if name != "training")
    return [value for value in values if isinstance(value, int | float | str)]


def _draws_and_attributes(step: Step, like: Tensor) -> list[Any]:
    on_device = torch.cuda.get_rng_state(like.device).tolist() if like.is_cuda else None
    numpy_state: Any = np.random.get_state()
    generators = torch.get_rng_state().tolist(), on_device, numpy_state[1].tolist(), numpy_state[2], random.getstate()
    return [*generators, *python_state(step.losses)]
