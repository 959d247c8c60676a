"""Pictures for data that are columns, not images."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from torch import Tensor

from iwae.base.plotting import BLUE, GREY, ORANGE, shortened
from iwae.models.model import Model
from iwae.sheets import durations
from iwae.sheets.cells import spell
from iwae.sheets.columns import CLASSES, Column

MOST_PANELS, MOST_NAMED_ROWS = 24, 40


def marginals(columns: Sequence[Column], real: Tensor, drawn: Tensor) -> Figure:
    figure = Figure(figsize=(9.6, 1.7 * math.ceil(min(len(columns), MOST_PANELS) / 4)), layout="constrained")
    for position, column in enumerate(columns[:MOST_PANELS]):
        axes: Any = figure.add_subplot(math.ceil(min(len(columns), MOST_PANELS) / 4), 4, position + 1)
        both = [rows[:, position][~rows[:, position].isnan()].double().numpy() for rows in (real, drawn)]
        both, bins = _as_ranks(axes, column, both) if column.levels else _as_numbers(axes, column, both)
        styles = {"color": GREY, "alpha": 0.55}, {"color": ORANGE, "histtype": "step", "lw": 1.5}
        for values, style in zip(both, styles, strict=True):
            axes.hist(values, bins, weights=np.full(len(values), 1 / max(len(values), 1)), **style)
        later = ", later by" if column.pattern in durations.WITH_COLONS else f", {_wait_unit(column)[0]} later"
        axes.set_title(shortened(column.name) + later * (column.after is not None), fontsize=9)
        axes.tick_params(labelsize=7.5)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    return figure


def correlations(columns: Sequence[Column], real: Tensor, drawn: Tensor) -> Figure:
    """Draws the rank correlations of real rows beside those of sampled ones."""
    figure, shown = Figure(figsize=(9.6, 4.6), layout="constrained"), min(len(columns), MOST_NAMED_ROWS)
    for axes, rows, title in zip(figure.subplots(1, 2, sharey=True), (real, drawn), ("real", "sampled"), strict=True):
        rows, names = _rankable(columns[:shown], rows, real)
        image = axes.imshow(pd.DataFrame(rows.numpy()).corr("spearman"), cmap="RdBu_r", vmin=-1, vmax=1)
        axes.set_title(title, fontsize=10)
        axes.set_xticks(range(shown), names, rotation=60, ha="right", rotation_mode="anchor", fontsize=7.5)
        axes.set_yticks(range(shown), names, fontsize=7.5)
    figure.colorbar(image, ax=figure.axes, shrink=0.7)
    return figure


def units_by_column(model: Model, x: Tensor, codes: Tensor, names: Sequence[str]) -> Figure:
    """The rank correlation of each unit's code with each column."""
    columns = [column for column in model.schema.table or () if column.modelled]
    x, labels = _rankable(columns[:MOST_NAMED_ROWS], x, x) if columns else (x[:, :MOST_NAMED_ROWS], [])
    shown = x.shape[1]
    ranks = pd.DataFrame(np.hstack([x.numpy(), codes.numpy()])).corr("spearman").to_numpy()
    figure = Figure(figsize=(5.6, max(3.2, 1.2 + 0.19 * shown)), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(ranks[:shown, shown:], cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto"))
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_yticks(range(shown), labels or [_name(model, n) for n in range(shown)], fontsize=8)
    return figure


def gaps(shares: Mapping[str, float]) -> Figure:
    emptiest = sorted((share, name) for name, share in shares.items())[-20:]
    figure = Figure(figsize=(4.8, 0.9 + 0.22 * len(emptiest)), layout="constrained")
    axes = figure.add_subplot(xlabel="cells that are empty, %")
    axes.barh(range(len(emptiest)), [100 * share for share, _ in emptiest], color=BLUE)
    axes.set_yticks(range(len(emptiest)), [shortened(name) for _, name in emptiest], fontsize=8)
    return figure


def reconstructions(model: Model, x: Tensor, rebuilt: Tensor) -> Figure:
    count = min(x.shape[1], 12)
    figure = Figure(figsize=(5.4, 1.35 * math.ceil(count / 3)), layout="constrained")
    for column in range(count):
        axes = figure.add_subplot(math.ceil(count / 3), 3, column + 1)
        axes.scatter(x[:500, column].numpy(), rebuilt[:500, column].numpy(), s=5, color=BLUE, alpha=0.5, linewidths=0)
        centre = float(rebuilt[:, column].mean())
        axes.axline((centre, centre), slope=1, color=GREY, lw=0.8)
        axes.set_title(_name(model, column), fontsize=9)
        axes.tick_params(labelsize=7.5)
        axes.locator_params(nbins=3)
    return figure


def weight_map(model: Model, rows: Tensor) -> Figure:
    """Draws weights of [hidden units, columns] as a heat map."""
    columns, limit = rows.shape[1], float(rows.abs().max())
    figure = Figure(figsize=(5.4, min(1.4 + 0.16 * columns, 6)), layout="constrained")
    axes = figure.add_subplot(xlabel="hidden unit")
    figure.colorbar(
        axes.imshow(rows.T.numpy(), cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest")
    )
    if columns <= MOST_NAMED_ROWS:
        axes.set_yticks(range(columns), [_name(model, column) for column in range(columns)], fontsize=8)
    else:
        axes.set_ylabel("column")
    return figure


def _rankable(columns: Sequence[Column], rows: Tensor, real: Tensor) -> tuple[Tensor, list[str]]:
    """Returns these first columns as numbers, and their labels. A column of classes stands as one against the rest.

    Of two classes that is the second, such as 1 or yes, and of more it is the commonest in `real`.
    """
    rows, labels = rows[:, : len(columns)].clone(), [shortened(column.name) for column in columns]
    for position, column in enumerate(columns):
        if column.kind in CLASSES:
            counts = real[:, position].nan_to_num(-1).add(1).long().bincount(minlength=len(column.levels) + 1)[1:]
            level = 1 if len(column.levels) == 2 else int(counts[: len(column.levels)].argmax())
            own = rows[:, position]
            rows[:, position] = own.where(own.isnan(), (own == level).to(own))
            labels[position] += f" = {shortened(column.levels[level], 12)}"
        elif column.after is not None:
            labels[position] += ", wait"
    return rows, labels


def _as_ranks(axes: Any, column: Column, both: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The commonest classes first. An ordinal keeps its order."""
    counts = np.bincount(both[0].astype(int), minlength=len(column.levels) + 1)[:-1]
    order = np.arange(len(counts)) if column.kind == "ordinal" else np.argsort(-counts, kind="stable")
    named = order if len(order) <= 6 else order[:0]
    axes.set_xticks(range(len(named)), [shortened(column.levels[level], 36 // max(len(named), 3)) for level in named])
    axes.set_xlabel("" if len(named) else f"{len(order)} classes", fontsize=7.5, labelpad=2)
    ranks = np.append(np.argsort(order), len(order))
    return [ranks[values.round().astype(int).clip(0, len(order))] for values in both], np.arange(
        -0.5, min(len(order), 30)
    )


def _as_numbers(axes: Any, column: Column, both: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    low, high = np.percentile(np.concatenate([both[0], both[1][: max(len(both[0]), 100)]]), [0.5, 99.5])
    if column.log_unit and low > 0:
        axes.set_xscale("log")
        return both, np.geomspace(low, high, 16)
    width = column.step * max(math.ceil((high - low) / column.step / 24), 1)  # whole steps, or the bars would ripple
    bins = (np.round(low / column.step) - 0.5) * column.step + np.arange(0, high - low + 1.5 * width, width)
    unit = 1
    axes.locator_params("x", nbins=4)
    if column.pattern in durations.WITH_COLONS:
        axes.xaxis.set_major_formatter(lambda at, _: spell(np.array([at]).round(column.decimals), column)[0])
    elif column.after is not None:
        unit = _wait_unit(column)[1]
    elif column.kind == "time" and column.pattern != durations.WITH_DAYS:
        unit = 86400  # Matplotlib counts dates in days from 1970
        axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(dates, show_offset=False))
    return [(values + column.origin) / unit for values in both], (bins + column.origin) / unit


def _wait_unit(column: Column) -> tuple[str, int]:
    """The name and the seconds of the largest unit that the longest wait holds five times."""
    units = ("days", 86400), ("hours", 3600), ("minutes", 60)
    return next((unit for unit in units if column.high >= 5 * unit[1]), ("seconds", 1))


def _name(model: Model, column: int) -> str:
    return shortened(model.schema.columns[column] if model.schema.columns else f"column {column + 1}")
