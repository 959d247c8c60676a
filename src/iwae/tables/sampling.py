"""New rows: drawn from the prior, and then cell by cell given the others, which restores ties that a code blurs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.progress import Progress
from iwae.models.guessing import ColumnGuesses
from iwae.models.mixed import Mixed, with_gumbel_noise
from iwae.models.model import Model
from iwae.rules.lookups import leaves_empty
from iwae.rules.rows import EMPTY
from iwae.sheets.columns import Column
from iwae.tables import inference
from iwae.tables.space import Space
from iwae.tables.values import as_rows, rules_of

SAMPLES = 32
BATCH_ROWS, FEWEST_ROWS = 5000, 1000  # which are given the table's shares together
BALANCING_ROUNDS = 12


def new_rows(model: Model, count: int, seed: int, given: Tensor | None = None) -> Tensor:
    """Draws rows without gaps. `given` is one row that they all agree with, with NaN in the cells to draw."""
    rng = np.random.default_rng(streams.stream(seed, "rows"))
    rows = torch.full((1, model.schema.features or 0), torch.nan) if given is None else given
    free, total = rows[0].isnan().nonzero()[:, 0].numpy(), max(count, FEWEST_ROWS if given is None else 0)

    def draw(part: Tensor) -> Tensor:
        if given is None:
            return model.sample(len(part), seed=int(rng.integers(2**62)), mean=False).cpu()
        return part.where(~part.isnan(), inference.draws(model, part, 1, SAMPLES, rng)[:, 0])

    parts = []
    with Progress("Sampling", total, "rows") as progress, model.evaluating():
        for part in rows.expand(total, -1).tensor_split(-(-total // BATCH_ROWS)):
            x = inference.in_chunks(draw, part, 1 if given is None else SAMPLES).to(model.like)
            if ColumnGuesses.applies_to(model):
                for _ in range(1 if given is None else 2):
                    x = _redrawn(model, x, rng.permutation(free).tolist(), rng, has_own_shares=given is None)
            parts.append(x.cpu())
            progress.advance(len(x))
    return torch.cat(parts)[:count]


def without_rare_words(model: Model, columns: Sequence[Column], x: Tensor, seed: int) -> Tensor:
    """The model does not know which words are the rare ones, so such a cell is drawn again from the other levels."""
    space, generator = Space.of(columns, x), streams.generator(streams.stream(seed, "rare words"))
    for position, first, count in zip(space.classes.tolist(), space.firsts, space.levels, strict=True):
        if columns[position].rare and count > 1 and (rows := x[:, position] == count - 1).any():
            x[rows, position] = torch.nan
            chances = inference.expectations(model, space, x[rows], 8)
            drawn = torch.multinomial(chances[:, first : first + count - 1] + 1e-12, 1, generator=generator)
            x[rows, position] = drawn[:, 0].to(x)
    return x


def _redrawn(model: Model, x: Tensor, positions: list[int], rng: np.random.Generator, has_own_shares: bool) -> Tensor:
    """Draws these columns again, one after another. The model sees a cell that does not apply as it did in training."""
    columns, blanks = model.schema.modelled, list(filter(leaves_empty, rules_of(model)))
    guesses = ColumnGuesses(model, x.clone())  # type: ignore[arg-type]

    def applies(position: int) -> Tensor:
        rules = [rule for rule in blanks if rule.column == position]
        rows = as_rows(guesses.x.cpu(), columns) if rules else None
        is_empty = [rule.decided(rows)[position] == EMPTY for rule in rules if rows]
        return torch.from_numpy(~np.any([np.zeros(len(x), bool), *is_empty], 0)).to(x.device)

    dependent = [position for position in positions if any(rule.column == position for rule in blanks)]
    for position in dependent:
        guesses.change(position, x[:, position].where(applies(position), torch.nan))
    for position in sorted(positions, key=dependent.__contains__):
        if (rows := applies(position)).any():
            likelihood, outputs = guesses.likelihood(position), guesses.outputs(position, rows)
            if has_own_shares:
                cells = _with_own_shares(likelihood, outputs, columns[position], rng)
            else:
                cells = likelihood.draw(outputs, rng)
            guesses.change(position, cells.flatten(), rows)
    return guesses.x.where(~guesses.x.isnan(), x)


def _with_own_shares(likelihood: Mixed, outputs: list[Tensor], column: Column, rng: np.random.Generator) -> Tensor:
    """Draws one column so that it has the table's own distribution, in the order that the model prefers.

    A sampled row has no gaps. Without this, it would resemble the table's complete rows, and not all of them.
    """
    if len(likelihood.numbers):
        ranks = likelihood.warped_draws(outputs, rng).argsort(0).argsort(0)
        quantiles = (ranks + torch.from_numpy(rng.random(ranks.shape)).to(outputs[0])) / len(ranks)
        return likelihood.unwarped(quantiles.logit(1e-7))
    logs = likelihood.class_log_probs(outputs)[:, 0]
    for _ in range(BALANCING_ROUNDS if column.shares else 0):
        logs = logs + ((logs.new_tensor(column.shares) + 1e-9) / (logs.softmax(1).mean(0) + 1e-9)).log()
    return with_gumbel_noise(logs, rng).argmax(1).to(logs)
