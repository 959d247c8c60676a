"""Pictures for data that are columns, not images."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from iwae.models.model import Model
from iwae.report.drawing import BLUE, GREY, ORANGE

MOST_PANELS, MOST_NAMED_ROWS = 12, 40


def marginals(model: Model, x: Tensor, samples: Tensor) -> Figure:
    figure = _figure(x.shape[1])
    for column, axes in _panels(figure, model, x.shape[1]):
        real, drawn = x[:, column][~x[:, column].isnan()].double().numpy(), samples[:, column].double().numpy()
        low, high = np.percentile(np.concatenate([real, drawn[: max(len(real), 100)]]), [0.5, 99.5])
        whole = model.likelihood.measure == "probability" and high - low <= 30
        bins = np.arange(np.floor(low) - 0.5, high + 1.5) if whole else np.linspace(low, high + (low == high), 21)
        for values, style in (
            (real, {"color": GREY, "alpha": 0.55}),
            (drawn, {"color": ORANGE, "histtype": "step", "lw": 1.5}),
        ):
            axes.hist(values, bins, weights=np.full(len(values), 1 / max(len(values), 1)), **style)
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    return figure


def reconstructions(model: Model, x: Tensor, rebuilt: Tensor) -> Figure:
    figure = _figure(x.shape[1])
    for column, axes in _panels(figure, model, x.shape[1]):
        axes.scatter(x[:500, column].numpy(), rebuilt[:500, column].numpy(), s=5, color=BLUE, alpha=0.5, linewidths=0)
        centre = float(rebuilt[:, column].mean())
        axes.axline((centre, centre), slope=1, color=GREY, lw=0.8)
        axes.locator_params("y", nbins=3)
    return figure


def weight_map(model: Model, rows: Tensor) -> Figure:
    """`rows` is [hidden units, columns]."""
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


def _figure(columns: int) -> Figure:
    return Figure(figsize=(5.4, 1.35 * math.ceil(min(columns, MOST_PANELS) / 3)), layout="constrained")


def _panels(figure: Figure, model: Model, columns: int) -> Iterator[tuple[int, Any]]:
    count = min(columns, MOST_PANELS)
    for column in range(count):
        axes = figure.add_subplot(math.ceil(count / 3), 3, column + 1)
        axes.set_title(_name(model, column), fontsize=9)
        axes.tick_params(labelsize=7.5)
        axes.locator_params("x", nbins=3)
        yield column, axes


def _name(model: Model, column: int) -> str:
    name = model.schema.columns[column] if model.schema.columns else f"column {column + 1}"
    return name if len(name) <= 22 else name[:21] + "…"
