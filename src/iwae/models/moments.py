"""How each latent unit's posterior mean varies over examples."""

from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.data.batches import Batch
from iwae.models.chunking import Chunker
from iwae.models.model import Model

ACTIVE_FROM = 0.01


def top_scale_is_free(model: Model) -> bool:
    """A learned prior can shrink together with the posteriors, which leaves the model the same."""
    return getattr(model, "prior", None) is not None and not model.has_own_context


def posterior_mean_moments(model: Model, source: Any, seed: int) -> tuple[list[Tensor], list[Tensor]]:
    """The mean and the variance for each layer, given one sample of the layers that its posterior reads.

    In a latent map a unit is a channel, which is as active as its most active place.

    Where the top layer's scale is free, its variance is a share of that of the unit's samples.
    """

    def sums_of(batch: Batch, context: Tensor | None) -> tuple[int, list[Tensor]]:
        noise = streams.KeyedNoise(streams.stream(seed, "activity"), batch.examples, range(1))
        trace = model.infer(batch.x, noise, 1, context)
        centres = [q.centre() for q in trace.posteriors]
        values = [value.squeeze(1).cpu().double() for value in (*centres, trace.latents[-1])]
        return len(batch), [torch.stack([value.sum(0), value.square().sum(0)]) for value in values]

    count, sums = 0, list[Tensor]()
    with model.evaluating():
        for examples, parts in Chunker(model).over(source, sums_of, seed):
            if sums and [part.shape for part in parts] != [part.shape for part in sums]:
                raise IwaeError("Unit activity needs latents of one shape. Pass examples of one size.")
            sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
            count += examples
    moments = [(total / count).reshape(2, total.shape[1], -1) for total in sums]
    *variances, top_spread = ((square - mean**2).clamp(min=0) for mean, square in moments)
    if top_scale_is_free(model):
        variances[-1] = torch.where(top_spread > 0, variances[-1] / top_spread, 0)
    return [mean.mean(1) for mean, _ in moments[:-1]], [variance.amax(1) for variance in variances]
