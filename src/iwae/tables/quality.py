"""How well gaps are filled, on cells that are hidden for the purpose."""

import torch
from torch import Tensor

from iwae.evaluation.estimate import rounded
from iwae.tables.filling import MOST_DONORS, MOST_PROBES, Filler, hide

HIDDEN_SHARE, LEVEL = 0.2, 0.9


def filling_quality(filler: Filler, rows: Tensor, train: Tensor, seed: int) -> dict[str, float]:
    """Returns the errors on cells that it hides, in standard deviations. `relative_error` is their mean."""
    rows, space = rows[:MOST_PROBES], filler.space
    shown = rows.masked_fill(hidden := hide(rows, HIDDEN_SHARE, seed + 1), torch.nan)
    usual = space.cells(space.vectors(train[:MOST_DONORS]).nanmean(0, keepdim=True))

    def errors(filled: Tensor) -> Tensor:
        wrong = (filled != rows).double()
        wrong[:, space.numbers] = ((filled - rows)[:, space.numbers] / space.spread).double().square()
        each = wrong.where(hidden, torch.nan).nanmean(0)
        return each.where(space.is_class, each.sqrt())

    ours, plain, (low, high) = errors(filler.best(shown, train)), errors(usual), filler.intervals(shown, LEVEL)
    slack = 1e-4 * torch.tensor([column.step for column in filler.columns])
    figures = {
        "relative_error": (ours / plain)[plain > 0].mean(),
        "rmse": ours[space.numbers].nanmean(),
        "rmse_of_column_mean": plain[space.numbers].nanmean(),
        "wrong_share": ours[space.classes].nanmean(),
        "wrong_share_of_commonest": plain[space.classes].nanmean(),
        "inside_90_interval": ((low - slack <= rows) & (rows <= high + slack))[hidden & filler.ordered].double().mean(),
    }
    return rounded({name: float(value) for name, value in figures.items()}) | {"hidden_cells": int(hidden.sum())}
