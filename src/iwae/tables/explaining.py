"""A row's outlier score with its reasons: the rules that it breaks, and the cells that are odd."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from iwae.data.columns import from_model
from iwae.rules.rows import Rows
from iwae.sheets.cells import Cells, spell
from iwae.sheets.columns import RARE, Column
from iwae.tables.neighbours import ROWS_AT_ONCE
from iwae.tables.oddness import Oddness, Scorer
from iwae.tables.space import Space
from iwae.tables.values import rules_of

ODD_SCORE, ODD_NATS, MOST_ODD_CELLS = 3.0, 3.0, 3
LEAST_DEPARTURE = 0.02  # in the column's standard deviations
BREACH = 4.0  # what breaking a rule, or leaving a constant, adds to a score
Reason = tuple[np.ndarray, Sequence[str]]
"""Rows, and a text for each."""


def explained(
    scorer: Scorer, x: Tensor, rows: Rows, left_out: Sequence[tuple[Cells, Column]] = (), with_values: bool = True
) -> dict[str, np.ndarray]:
    """Returns `score` and `odd_cells`. The latter quotes the row's own values only `with_values`."""
    oddness, notes = scorer.score(x), np.full(len(x), "", object)
    breaches, scores = [*_broken_rules(scorer, rows), *_changed_constants(left_out)], oddness.scores.clone()
    for chosen, _ in breaches:
        scores[chosen] = oddness.scores[chosen].relu() + BREACH
    oddness = _with_departures(scorer, x, oddness)
    for chosen, texts in [*breaches, *_odd_cells(scorer.space, rows.columns, x, oddness, with_values)]:
        for row, text in zip(chosen, texts, strict=True):
            notes[row] += "; " * bool(notes[row]) + text
    return {"score": F.softplus(scores).numpy(), "odd_cells": notes}


def _with_departures(scorer: Scorer, x: Tensor, oddness: Oddness) -> Oddness:
    """In an odd row of which no single cell is a surprise, those that depart from typical rows count as one."""
    excess, expected = oddness.excess.nan_to_num(0.0), oddness.expected.clone()
    unexplained = ((oddness.scores > ODD_SCORE) & (excess.amax(1) <= ODD_NATS)).nonzero()[:, 0]
    for rows in unexplained.split(ROWS_AT_ONCE) if len(unexplained) else ():
        named, usual = scorer.departures(x[rows])
        excess[rows], expected[rows] = excess[rows].masked_fill(named, 2 * ODD_NATS), usual.where(named, expected[rows])
    return oddness._replace(excess=excess, expected=expected)


def _broken_rules(scorer: Scorer, rows: Rows) -> Iterator[Reason]:
    broken: dict[str, np.ndarray] = {}
    for rule in rules_of(scorer.model):
        text = rule.text(rows.columns)
        broken[text] = rule.broken(rows) | broken.get(text, False)
    for text, is_broken in broken.items():
        yield np.flatnonzero(is_broken), [f"breaks {text}"] * is_broken.sum()


def _changed_constants(left_out: Sequence[tuple[Cells, Column]]) -> Iterator[Reason]:
    for cells, column in left_out:
        if column.kind == "constant" and column.levels:
            rows = np.flatnonzero(cells.read_as(column) > 0)
            yield rows, [f"{column.name}: {text[:60]}, expected {column.levels[0]}" for text in cells.texts(rows)]


def _odd_cells(
    space: Space, columns: Sequence[Column], x: Tensor, oddness: Oddness, with_values: bool
) -> Iterator[Reason]:
    """Yields the oddest cell of each row first."""
    actual, usual = (from_model(own.numpy(), columns, valid=own is not x) for own in (x, oddness.expected))
    usual = [
        own if column.after is None else own - usual[column.after] + actual[column.after]
        for own, column in zip(usual, columns, strict=True)
    ]
    # A rare figure right beside the expected one, 1.85 among 1.80s and 1.90s, is a surprise but nothing to act on.
    apart = space.by_column((space.vectors(x) - space.vectors(oddness.expected)).abs()) > LEAST_DEPARTURE
    oddest = oddness.excess.where(apart, 0).topk(min(MOST_ODD_CELLS, x.shape[1]))
    for rank, (position, column) in itertools.product(range(oddest.values.shape[1]), enumerate(columns)):
        rows = ((oddest.indices[:, rank] == position) & (oddest.values[:, rank] > ODD_NATS)).nonzero()[:, 0].numpy()
        if len(rows):
            words = [{RARE: "a rare word", "": "empty"}.get(level, level) for level in column.levels]
            pairs = zip(*(spell(values[position][rows], column, words) for values in (actual, usual)), strict=True)
            yield rows, [column.name + f": {held}, expected {wanted}" * with_values for held, wanted in pairs]
