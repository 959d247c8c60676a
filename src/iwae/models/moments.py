"""How each latent unit's posterior mean varies over examples."""

from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.models.model import Model

ACTIVE_FROM = 0.01


def posterior_mean_moments(model: Model, source: Any, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    """The mean and the variance for each layer, given one sample of the layers that its posterior reads.

    In a latent map a unit is a channel, which is as active as its most active place.
    """
    sums: list[Tensor] = []
    count = 0
    with model.evaluating():
        for batch, context in model.batches(source, 500, seed):
            noise = streams.KeyedNoise(streams.stream(seed, "activity"), batch.examples, range(1))
            means = [q.centre().squeeze(1).cpu().double() for q in model.infer(batch.x, noise, 1, context).posteriors]
            parts = [torch.stack([mean.sum(0), mean.square().sum(0)]) for mean in means]
            if sums and [part.shape for part in parts] != [part.shape for part in sums]:
                raise IwaeError("Unit activity needs latents of one shape. Pass examples of one size.")
            sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
            count += len(batch)
    moments = [(total / count).reshape(2, total.shape[1], -1) for total in sums]
    return [mean.mean(1) for mean, _ in moments], [(square - mean**2).clamp(min=0).amax(1) for mean, square in moments]
