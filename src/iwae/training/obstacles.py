"""Combinations of a model and an objective that cannot work, found before training starts."""

from typing import Any

from torch.utils.data import IterableDataset

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.models.densities import Foreign
from iwae.models.model import Model
from iwae.training.settings import Settings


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
