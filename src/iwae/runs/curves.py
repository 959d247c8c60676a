"""Learning curves, for a run folder and for the report."""

import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from iwae.base.plotting import GREY, log_scale, new_axes

History = Sequence[Mapping[str, float]]


def curves(history: History, series: Mapping[str, str], ylabel: str, stage_epochs: Sequence[int] = ()) -> Any:
    """Draws the columns of the history that `series` labels. Alternate stages are shaded.

    Stages get the pipeline's names only if all eight are there: without one, the later ones would get wrong numbers.
    """
    if sum(stage_epochs) < len(history):  # the run began from a trained checkpoint, so these stages are only its end
        stage_epochs = ()
    axes = new_axes("epoch", ylabel)
    for column, label in series.items():
        rows = [row for row in history if column in row]
        if column.endswith("_nll"):  # between two checks, the history repeats the last
            rows = [next(same) for _, same in itertools.groupby(rows, operator.itemgetter(column))]
        if rows:
            axes.plot(
                [row["epoch"] for row in rows],
                [row[column] for row in rows],
                label=label,
                marker="." * (len(rows) < 40),
            )
    # The paper's stages triple in length, so they are evenly spaced on a log scale.
    logarithmic = len(stage_epochs) > 2 and max(stage_epochs) > 10 * max(stage_epochs[0], 1)
    if logarithmic:
        log_scale(axes, "x")
    else:
        axes.locator_params("x", integer=True)
    edges = [0.5 + end for end in itertools.accumulate(stage_epochs, initial=0)]
    scaled = math.log if logarithmic else float
    room_for_a_name = 0.04 * (scaled(edges[-1]) - scaled(edges[0]))
    for number, (start, end) in enumerate(itertools.pairwise(edges), start=1):
        if end > start:
            axes.axvspan(start, end, color=GREY, alpha=0.13 * (number % 2), lw=0)
        if len(stage_epochs) >= 8 and scaled(end) - scaled(start) > room_for_a_name:
            middle = math.sqrt(start * end) if logarithmic else (start + end) / 2
            name = f"s{number}" if number <= 8 else "then"
            axes.text(middle, 1.01, name, transform=axes.get_xaxis_transform(), ha="center", fontsize=8, color="#555")
    if stage_epochs:
        axes.set_xlim(edges[0], edges[-1])
    if all(isinstance(row.get(column, 0), int) for row in history for column in series):
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        axes.locator_params("y", integer=True)
    if len(axes.lines) > 1:
        axes.legend()
    return axes


def paired_bounds(history: History) -> dict[str, str]:
    """The columns for a learning curve, with their labels. Runs from format 1 have no `seen_nll`."""
    if all("seen_nll" in row for row in history):
        return {"seen_nll": "training, 5 samples", "validation_nll": "validation, 5 samples"}
    return {"train_nll": "training, k samples", "validation_nll": "validation, 5 samples"}
