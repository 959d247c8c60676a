"""New rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.progress import Progress
from iwae.models.guessing import GuessingChain
from iwae.models.mixed import Mixed
from iwae.models.model import Model
from iwae.sheets.columns import Column
from iwae.tables import inference
from iwae.tables.space import Space

SAMPLES, ROWS_AT_ONCE = 32, 2500


def new_rows(model: Model, count: int, seed: int, given: Tensor | None = None) -> Tensor:
    """Draws rows. `given` is one row that they all agree with, with NaN in the cells to draw."""
    rng = np.random.default_rng(streams.stream(seed, "rows"))
    rows = torch.full((1, model.schema.features or 0), torch.nan) if given is None else given
    free = rows[0].isnan().nonzero()[:, 0].numpy()

    def draw(part: Tensor) -> Tensor:
        if given is None:
            return model.sample(len(part), seed=int(rng.integers(2**62)), mean=False).cpu()
        return part.where(~part.isnan(), inference.draws(model, part, 1, SAMPLES, rng)[:, 0])

    parts = []
    with Progress("Sampling", count, "rows") as progress, model.evaluating():
        for part in rows.expand(count, -1).split(ROWS_AT_ONCE):
            x = inference.in_chunks(draw, part, 1 if given is None else SAMPLES).to(model.like)
            # Drawing each cell again, given the others, restores the exact ties that a latent code blurs.
            if isinstance(model, GuessingChain) and isinstance(model.likelihood, Mixed):
                for _ in range(1 if given is None else 2):
                    model.redraw(x, rng.permutation(free).tolist(), rng)
            parts.append(x.cpu())
            progress.advance(len(x))
    return torch.cat(parts)


def without_rare_words(model: Model, columns: Sequence[Column], x: Tensor, seed: int) -> Tensor:
    """The model does not know which words are the rare ones, so such a cell is drawn again from the other levels."""
    space, generator = Space.of(columns, x), streams.generator(streams.stream(seed, "rare words"))
    for position, first, count in zip(space.classes.tolist(), space.firsts, space.levels, strict=True):
        if columns[position].rare and count > 1 and (rows := x[:, position] == count - 1).any():
            x[rows, position] = torch.nan
            chances = inference.in_chunks(
                lambda part: inference.expectations(model, space, part, 8).mean(1), x[rows], 8
            )
            drawn = torch.multinomial(chances[:, first : first + count - 1] + 1e-12, 1, generator=generator)
            x[rows, position] = drawn[:, 0].to(x)
    return x
