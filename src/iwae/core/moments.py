"""How each latent unit's posterior mean varies over examples."""

from typing import Any

import torch
from torch import Tensor

from iwae.core import streams
from iwae.core.batches import ordered_batches
from iwae.core.errors import IwaeError
from iwae.core.model import Model

ACTIVE_FROM = 0.01


def posterior_mean_moments(model: Model, source: Any, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    """The mean and the variance for each layer. Upper layers take their mean given one sample of the layer below."""
    if None in model.units:
        raise IwaeError("Unit activity needs latent layers that are flat vectors, and this model has a latent map.")
    sums = [torch.zeros(2, len(units or ()), dtype=torch.float64) for units in model.units]
    count, state = 0, None
    with model.evaluating():
        for batch in ordered_batches(model, source, 1000, seed):
            context, state = model.observe(batch.condition, state)
            noise = streams.KeyedNoise(streams.stream(seed, "activity"), batch.examples, range(1))
            below = model.likelihood.encoder_input(batch.x).unsqueeze(1)
            for layer, units in enumerate(model.units):
                q = model.posterior(layer, below, context)
                mean = q.mean.squeeze(1).cpu().double()
                sums[layer] += torch.stack([mean.sum(0), mean.square().sum(0)])
                below, _ = q.draw(noise(layer, units or ()).to(q.mean))
            count += len(batch)
    means = [total[0] / count for total in sums]
    return means, [(total[1] / count - mean**2).clamp(min=0) for total, mean in zip(sums, means, strict=True)]
