"""New rows."""

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.models.guessing import GuessingChain
from iwae.models.model import Model
from iwae.tables import inference
from iwae.tables.oddness import Scorer

SAMPLES, COMPARED_ROWS = 32, 2000


def new_rows(model: Model, count: int, seed: int, given: Tensor | None = None) -> Tensor:
    """`given` is one row, with NaN in the cells to draw."""
    rng = np.random.default_rng(streams.stream(seed, "rows"))
    rows = torch.full((1, model.schema.features or 0), torch.nan) if given is None else given
    free = rows[0].isnan().nonzero()[:, 0].numpy()

    def draw(part: Tensor) -> Tensor:
        if given is None:
            x = model.sample(len(part), seed=int(rng.integers(2**62)), mean=False).cpu()
        else:
            x = part.where(~part.isnan(), inference.draws(model, part, 1, SAMPLES, rng)[:, 0])
        # Drawing each cell again, given the others, restores the exact ties that a latent code blurs.
        sweeps = (1 if given is None else 2) * isinstance(model, GuessingChain)
        for column in (column for _ in range(sweeps) for column in rng.permutation(free)):
            x[:, column] = torch.nan
            x[:, column] = model.likelihood.draw(inference.guess(model, x) or (), rng)[:, 0, column].cpu()
        return x

    return inference.in_chunks(draw, rows.expand(count, -1), 4 if given is None else SAMPLES, "Sampling")


def nearness(scorer: Scorer, train: Tensor, drawn: Tensor) -> dict[str, float]:
    """Distances to the nearest training row: of new rows, and of training rows from one another."""
    new = scorer.nearest_distances(drawn[:COMPARED_ROWS], 1, skip_itself=False)
    real = scorer.nearest_distances(train[:COMPARED_ROWS], 1)
    figures = {"copies_share": (new < 1e-4).double().mean(), "repeats_share_in_training": (real < 1e-4).double().mean()}
    figures |= {"nearest_distance": new.median(), "nearest_distance_in_training": real.median()}
    return {name: round(float(value), 4) for name, value in figures.items()} | {"training_rows_compared": len(train)}
