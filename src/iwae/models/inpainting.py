"""Drawing an example's hidden values given the others, by population Monte Carlo (Cappé and others, 2004).

The encoder has never seen a hole, so each particle shows it a completed example. The particle's latent is weighted by
the visible values alone, and the survivors fill the hole anew. The draws become exact as the particles grow many.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.data.batches import Batch, count_examples
from iwae.models.chunking import Chunker
from iwae.models.trace import drawn, rng_noise, total

PARTICLES, ROUNDS = 64, 12


def inpainted(model: Any, source: Any, mask: Any, rng: np.random.Generator) -> Tensor:
    mask, done = torch.as_tensor(mask if isinstance(mask, Tensor) else np.array(mask)), 0
    if mask.dtype != torch.bool:
        raise IwaeError(f"mask holds {mask.dtype}: it should hold booleans, which are true for the pixels to draw.")

    mask_for = functools.cache(functools.partial(_for_each_example, mask, count_examples(source)))

    def complete(batch: Batch, context: Tensor | None) -> Tensor:
        nonlocal done
        hidden = mask_for(model.schema.image_shape or batch.x.shape[1:])
        hidden = hidden if len(hidden) == 1 else hidden[done : done + len(batch)]
        x = batch.x.masked_fill(hidden.reshape(-1, *batch.x.shape[1:]).to(batch.x.device), math.nan)
        completed, done = _completed(model, x, context, rng), done + len(batch)
        return completed

    with model.evaluating():
        return torch.cat(list(Chunker(model).over(source, complete, seed=0, samples=PARTICLES)))


def _completed(model: Any, x: Tensor, context: Tensor | None, rng: np.random.Generator) -> Tensor:
    """Returns x with a draw in place of each NaN."""
    shown, context = (own if own is None else own.repeat_interleave(PARTICLES, 0) for own in (x, context))
    assert shown is not None
    choice, firsts = drawn(rng_noise(rng, len(shown)), model.units, model.like), PARTICLES * torch.arange(len(x))

    def filled(outputs: Any) -> Tensor:
        return shown.where(~shown.isnan(), model.likelihood.draw(outputs, rng).reshape(shown.shape).to(shown))

    particles = filled(model.generate(len(shown), choice, context).outputs)
    for _ in range(ROUNDS):
        trace = model.trace(particles, choice, 1, context)
        log_weights = total(trace.log_p) + model.likelihood.log_prob(trace.outputs, shown) - total(trace.log_q)
        shares = log_weights.view(len(x), PARTICLES).cpu().double().nan_to_num(-1e30).softmax(1).cumsum(1)
        survivors = torch.searchsorted(shares, torch.from_numpy(rng.random(shares.shape))).clamp(max=PARTICLES - 1)
        particles = filled([output[(firsts[:, None] + survivors).flatten()] for output in trace.outputs])
    return particles[::PARTICLES]


def _for_each_example(mask: Tensor, count: int | None, shape: Any) -> Tensor:
    """Returns the mask as [1 or count, *shape]."""
    shape, size = tuple(shape), math.prod(shape)
    for own in (shape, shape[-2:], (size,)):
        for rows in ((), (1,), (count,)):
            if mask.shape == (*rows, *own):
                flat = mask.reshape(-1, 1, math.prod(own))
                return flat.expand(-1, size // math.prod(own), -1).reshape(-1, *shape)
    raise IwaeError(
        f"mask is {list(mask.shape)}: it should be {list(shape)}, for all examples or for each of the {count}."
    )
