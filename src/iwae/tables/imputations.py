"""Multiple imputation whose pooled intervals hold the truth (Rubin, 1987).

One fitted network is too sure of itself: it shrinks weak effects, blurs tight ones, and is the same for every draw.
So its draws are only the start of chained equations (van Buuren, 2018). Each column in turn is regressed on the others
and on the network's guess, under fresh Bayesian bootstrap weights, and its gaps are drawn from that regression.
"""

import numpy as np
import torch
from torch import Tensor

from iwae.models.guessing import ColumnGuesses
from iwae.models.mixed import with_gumbel_noise
from iwae.models.model import Model
from iwae.tables.space import Space

SWEEPS, CELLS_FOR_ALL_SWEEPS = 6, 100_000  # a larger table's network is a better start, and gets fewer
MOST_ROWS, FEWEST_ROWS = 20_000, 8  # that a regression is fitted to
MOST_PREDICTORS, ROWS_FOR_A_PREDICTOR = 60, 4
DONORS = 10
COMMON_SHARE = 0.05  # a value that so many rows hold is handed on as it is
RIDGE = 1e-3
# The Bayesian bootstrap has a shape of 1. This doubles its variance, for the uncertainty of the network's own weights.
WEIGHT_SHAPE = 0.5


def chained_draw(model: Model, space: Space, x: Tensor, start: Tensor, rng: np.random.Generator) -> Tensor:
    """Returns x with its gaps drawn. `start` is a first draw."""
    gaps, vectors = x.isnan(), space.vectors(current := start.clone())
    guesses = ColumnGuesses(model, start.to(model.like, copy=True)) if ColumnGuesses.applies_to(model) else None  # type: ignore[arg-type]
    for _ in range(int(np.clip(SWEEPS * CELLS_FOR_ALL_SWEEPS / x.numel(), 2, SWEEPS))):
        for position in (gaps.any(0) & ((~gaps).sum(0) >= FEWEST_ROWS)).nonzero()[:, 0].tolist():
            known, asked = (~gaps[:, position]).nonzero()[:, 0], gaps[:, position].nonzero()[:, 0]
            known = known[torch.from_numpy(rng.permutation(len(known))[:MOST_ROWS])]
            rows, own = torch.cat([known, asked]), space.places(position)
            y, weights = (
                vectors[known[:, None], own].double(),
                torch.from_numpy(rng.gamma(WEIGHT_SHAPE, 1 / WEIGHT_SHAPE, len(known))),
            )
            design = _predictors(vectors, rows, y, space.owners != position)
            guess = _guess(guesses, space, position, rows, y)
            if space.is_class[position]:
                cells = _drawn_classes(design, guess, y, weights, rng).float()
            else:
                numbers, donors = _drawn_numbers(torch.cat([design, guess], 1), y[:, 0], weights, rng)
                cells = space.unstandardised(numbers.float()[:, None], own)[:, 0]
                cells = cells.where(donors < 0, x[known[donors], position]).clamp(*_range(x[known, position]))
            current[asked, position] = cells
            vectors[asked[:, None], own] = space.column_vectors(position, cells)
            if guesses is not None:
                guesses.change(position, cells.to(model.like), asked)
    return current


def _guess(guesses: ColumnGuesses | None, space: Space, position: int, rows: Tensor, y: Tensor) -> Tensor:
    """The network's expectation of the column's vector, given the rest of each row. Without one, the column's mean."""
    if guesses is None:
        return y.mean(0).expand(len(rows), -1)
    likelihood, outputs = guesses.likelihood(position), guesses.outputs(position, rows)
    if space.is_class[position]:
        return likelihood.class_log_probs(outputs)[:, 0].exp().cpu().double()
    own = space.places(position)
    return likelihood.number_means(outputs, 8, of=lambda values: space.standardised(values, own))[:, 0].cpu().double()


def _predictors(vectors: Tensor, rows: Tensor, y: Tensor, is_other: Tensor) -> Tensor:
    """A constant and the other columns. Where those are too many, the ones that correlate most with y."""
    known, places = vectors[rows[: len(y)]], is_other.nonzero()[:, 0]
    if len(places) > (most := min(MOST_PREDICTORS, len(y) // ROWS_FOR_A_PREDICTOR)):
        strengths = ((y - y.mean(0)).float().T @ known).square().sum(0) / (known.var(0) + 1e-3)
        places = places[strengths[places].topk(most).indices]
    return torch.cat([torch.ones(len(rows), 1), vectors[rows[:, None], places]], 1).double()


def _fitted(design: Tensor, y: Tensor, weights: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Weighted least squares on the first rows. Returns predictions for all rows, and the first ones' leverages."""
    known = design[: len(y)]
    gram = (weighted := known.T * weights) @ known + ridge * torch.eye(design.shape[1])
    solver = torch.linalg.solve(gram, weighted)
    return design @ (solver @ y), (known * solver.T).sum(1)


def _drawn_numbers(design: Tensor, y: Tensor, weights: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Returns predictions plus the residuals of similar rows, and each such row if its value is common, or -1."""
    predictions, leverages = _fitted(design, y, weights, RIDGE)
    known, asked = predictions[: len(y)], predictions[len(y) :]
    # A fit lies nearer to its own rows than to new ones.
    residuals = (y - known) / (1 - leverages.clamp(max=0.75)).sqrt()
    ordered, order = known.sort()
    count, running = min(DONORS, len(y)), torch.cat([weights.new_zeros(1), weights[order].cumsum(0)])
    first = (torch.searchsorted(ordered, asked) - count // 2).clamp(0, len(y) - count)
    marks = running[first].lerp(running[first + count], torch.from_numpy(rng.random(len(asked))))
    donors = order[(torch.searchsorted(running, marks) - 1).clamp(0, len(y) - 1)]
    _, which, counts = y.unique(return_inverse=True, return_counts=True)
    is_common = counts[which[donors]] >= max(COMMON_SHARE * len(y), 3)
    return asked + residuals[donors], donors.where(is_common, -1)


def _drawn_classes(design: Tensor, guess: Tensor, y: Tensor, weights: Tensor, rng: np.random.Generator) -> Tensor:
    """Corrects the guess by a few steps of a logistic regression, with one curvature for each level."""
    logs = guess.clamp(min=1e-9).log()
    for _ in range(2):
        chances = logs[: len(y)].softmax(1)
        # The changes of all levels act together, so with two levels each takes half of the step.
        curvature = (chances * (1 - chances)).mean(0) / (1 - y.mean(0)).clamp(min=0.5) + 0.01
        logs = logs + (_fitted(design, y - chances, weights, ridge=1.0)[0] / curvature).clamp(-3, 3)
    return with_gumbel_noise(logs[len(y) :], rng).argmax(1)


def _range(values: Tensor) -> tuple[float, float]:
    """A draw may pass the observed values, since the gaps may lie at one end. It keeps their sign."""
    low, high = float(values.min()), float(values.max())
    return low / 2 if low >= 0 else 2 * low - high, high / 2 if high <= 0 else 2 * high - low
