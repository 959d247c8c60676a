"""How well gaps are filled, measured on cells that were hidden for the purpose."""

import datetime
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from iwae.base.listing import first_few
from iwae.models.model import Model
from iwae.sheets.columns import CLASSES, MOST_LISTED, Column
from iwae.sheets.durations import WITH_COLONS, spell_durations
from iwae.tables.space import Space
from iwae.tables.values import as_rows, as_tensor, keeping_rules

FEWEST_CELLS = 5
USEFUL_BELOW = 0.97  # times the error of the column's mean or commonest class
EVIDENCE = 2.0  # standard errors, by which filling has to beat the mean or the commonest class


class ColumnError(NamedTuple):
    """An error is a root mean square, a share of wrong classes or, over orders of magnitude, a factor."""

    column: Column
    error: float
    plain_error: float  # of the column's mean, or of its commonest class
    cells: int
    is_better: bool

    def texts(self) -> tuple[str, str, str, str]:
        """The column's name, both errors, and a remark."""
        if self.cells < FEWEST_CELLS:
            return self.column.name, "", "", "too few cells to tell"
        how = "not clearly" if self.error < USEFUL_BELOW * self.plain_error else "no"
        remark = f"{how} better than its {'commonest class' if self.column.kind in CLASSES else 'mean'}"
        return self.column.name, self._spelt(self.error), self._spelt(self.plain_error), remark * (not self.is_better)

    def _spelt(self, error: float) -> str:
        if self.column.kind in CLASSES:
            return f"{error:.0%} wrong"
        if self.column.pattern in WITH_COLONS:
            return spell_durations(np.array([error]).round(self.column.decimals), self.column.pattern)[0]
        if self.column.kind == "time" and self.column.decimals and error < 60:
            return f"{error:.3g} s"
        if self.column.kind == "time":
            seconds = datetime.timedelta(seconds=round(error))
            return f"{seconds.days:,} days" if seconds.days > 2 else str(seconds)
        return "factor " * bool(self.column.log_unit) + (f"{error:,.0f}" if error >= 1000 else f"{error:.3g}")


def column_errors(
    model: Model, columns: Sequence[Column], space: Space, shown: Tensor, filled: Tensor, truth: Tensor, train: Tensor
) -> Tensor:
    """Returns each column's error, that of its mean, the count of cells, and the gain in standard errors.

    `filled` are the best values for the rows `shown`, and `truth` holds the cells that were hidden from them.
    """
    filled = as_tensor(keeping_rules(model, space, as_rows(shown, columns), filled), columns).where(
        shown.isnan(), shown
    )
    usual = space.cells(space.vectors(train).nanmean(0, keepdim=True), standardised=True)
    filled, truth = (x.index_copy(1, space.numbers, space.standardised(x[:, space.numbers])) for x in (filled, truth))
    ours, plain = (
        (x - truth)
        .double()
        .square()
        .where(~space.is_class, (x != truth).double())
        .masked_fill(truth.isnan(), torch.nan)
        for x in (filled.where(~filled.isnan(), usual), usual)
    )
    cells, gains = (~truth.isnan()).sum(0), plain.sqrt() - ours.sqrt()  # a few large squares would hide a clear gain
    spread = (gains - gains.nanmean(0)).square().nanmean(0).sqrt()
    errors = torch.stack([ours.nanmean(0), plain.nanmean(0)])
    errors[:, space.numbers] = errors[:, space.numbers].sqrt() * space.spread
    evidence = gains.nanmean(0) / (spread + 1e-9) * cells.sqrt()
    return torch.cat([errors, torch.stack([cells, evidence])]).nan_to_num(0.0).float()


def by_column(columns: Sequence[Column], figures: Tensor) -> list[ColumnError]:
    """Reads the result of `column_errors`."""
    found, figures = [], figures.clone()
    for end, column in enumerate(columns):
        if (start := column.after) is not None:  # it is filled as the later time less the wait, and has that error
            figures[[0, 2], start], figures[3, [start, end]] = figures[[0, 2], end], math.inf
            figures[1, end] = figures[1, end].hypot(figures[1, start])  # the later time's spread, not just the wait's
    for column, (ours, plain, cells, evidence) in zip(columns, figures.T.tolist(), strict=True):
        unit, is_better = math.exp if column.log_unit else float, evidence > EVIDENCE and ours < USEFUL_BELOW * plain
        found.append(ColumnError(column, unit(ours), unit(plain), int(cells), is_better))
    return found


def describe_errors(errors: Sequence[ColumnError]) -> str:
    lines = [("column", "filled", "mean or mode", ""), *(own.texts() for own in errors)]
    widths = [min(max(map(len, cells)), 30) for cells in zip(*lines, strict=True)]
    header, *rows = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return "\n  ".join(["Errors on cells that were hidden from training:", header, *first_few(rows, MOST_LISTED)])
