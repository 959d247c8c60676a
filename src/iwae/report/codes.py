"""Pictures of the codes: a map of them, what each active unit does, and the paths between examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.collections import PathCollection
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from torch import Tensor

from iwae.base.plotting import BLUE, GREY, shortened
from iwae.data.splits import Split
from iwae.evaluation.activity import Activity
from iwae.models.model import Model
from iwae.models.moments import ACTIVE_FROM
from iwae.report import column_plots
from iwae.report.pictures import data_grid
from iwae.sheets.columns import FEWEST_HOLDERS

COLOURS = [name.replace("tab:gray", "black") for name in TABLEAU_COLORS]  # grey is for the unlabelled
MAPPED, FEWEST, MOST_CLASSES, MOST_UNITS, STEPS, REACH = 1000, 8, 10, 10, 10, 2.5


def code_pictures(model: Model, test: Split, activity: Activity, seed: int) -> dict[str, Any]:
    """Draws the pictures of the codes, by name. There are none without an active unit, or with few examples."""
    units, test = active_units(activity), test.subset(MAPPED, seed)
    if not units or len(test) < FEWEST:
        return {}
    codes = model.codes(test, seed)
    values = {(layer, unit): codes[layer][:, unit].reshape(len(test), -1).cpu().double() for layer, unit in units}
    mapped = torch.cat([values[unit] for unit in mapped_units(model, activity)], 1)
    pictures: dict[str, Any] = {"code_map": code_map(mapped.numpy(), test.labels, seed)}
    if model.schema.image_shape is None:
        names = [f"unit {unit + 1}" + f", layer {layer + 1}" * (len(codes) > 1) for layer, unit in units[:MOST_UNITS]]
        means = torch.stack([values[unit].mean(1) for unit in units[:MOST_UNITS]], 1)
        return pictures | {"units_by_column": column_plots.units_by_column(model, test.observed(seed), means, names)}
    labels = test.labels if model.schema.classes else None
    first_label = None if labels is None else labels[0]
    grids = {
        "traversals": traversals(model, codes, units[:MOST_UNITS], first_label),
        "interpolations": interpolations(model, [layer[: 2 * MOST_UNITS] for layer in codes], labels),
    }
    if len(codes) > 1 and not model.is_chain:
        grids["groups"] = groups(model, codes, seed, first_label)
    return pictures | {name: data_grid(model, images, STEPS) for name, images in grids.items()}


def active_units(activity: Activity) -> list[tuple[int, int]]:
    """(layer, unit), from the top layer down, and in each the most active first."""
    return [
        (layer, unit)
        for layer, variances in reversed(list(enumerate(activity)))
        for unit in variances.argsort(descending=True, stable=True).tolist()
        if variances[unit] >= ACTIVE_FROM
    ]


def mapped_units(model: Model, activity: Activity) -> list[tuple[int, int]]:
    """Channels only where nothing else is active: their many places hold local detail, which hides the clusters."""
    units = active_units(activity)
    return [(layer, unit) for layer, unit in units if len(model.shapes[layer]) == 1] or units


def code_map(codes: np.ndarray, labels: np.ndarray | None, seed: int) -> Figure:
    figure = Figure(figsize=(5.6, 4.4), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], frame_on=False)
    places, size = _in_the_plane(codes, seed), float(np.clip(6000 / len(codes), 9, 30))

    def draw(points: np.ndarray, **style: Any) -> PathCollection:
        return axes.scatter(points[:, 0], points[:, 1], s=size, lw=0, **style)

    known = pd.Series([None] * len(codes) if labels is None else labels).replace("", None).dropna()
    if known.nunique() > MOST_CLASSES and pd.api.types.is_float_dtype(known):
        figure.colorbar(draw(places[known.index], c=known), label="label", shrink=0.8)
        return figure
    counts = known.value_counts()
    is_worded = not pd.api.types.is_numeric_dtype(known)  # a rare word may give a row away
    classes = sorted(counts[counts >= FEWEST_HOLDERS * is_worded].index[:MOST_CLASSES])
    others = np.delete(places, known.index[known.isin(classes)], 0)
    draw(others, color=GREY if classes else BLUE)
    axes.set_prop_cycle(color=COLOURS)
    dots = [draw(places[known.index[known == label]]) for label in classes]
    if classes:
        names = [shortened(f"{label:g}" if isinstance(label, float) else str(label), 14) for label in classes]
        figure.legend(dots, names, loc="outside right center", markerscale=1.6, handletextpad=0.1)
    return figure


def traversals(model: Model, codes: Sequence[Tensor], units: Sequence[tuple[int, int]], label: Any = None) -> Tensor:
    """The first example, with each unit in turn swept across the range that it has over all examples."""
    rows = []
    for layer, unit in units:
        swept = [above[:1].repeat_interleave(STEPS, 0) for above in codes[layer:]]
        seen = codes[layer][:, unit]
        swept[0][:, unit] = torch.stack([seen.mean(0) + t * seen.std(0) for t in np.linspace(-REACH, REACH, STEPS)])
        rows.append(model.decode(swept, layer=layer + 1, condition=label))
    return torch.cat(rows)


def interpolations(model: Model, codes: Sequence[Tensor], labels: Any = None) -> Tensor:
    """Decodes straight lines from the first example's code to the second's, the third's to the fourth's, and so on."""
    shares, rows = np.linspace(0, 1, STEPS).tolist(), []
    for i in range(0, len(codes[0]) - 1, 2):
        path = [torch.stack([h[i].lerp(h[i + 1], t) for t in shares]) for h in codes]
        rows.append(model.decode(path, condition=None if labels is None else [labels[i + round(t)] for t in shares]))
    return torch.cat(rows)


def groups(model: Model, codes: Sequence[Tensor], seed: int, label: Any = None) -> Tensor:
    """For each layer from the top down: the first example with that layer's code taken from other examples."""
    rows, rng = [], np.random.default_rng(seed)
    for layer in reversed(range(len(codes))):
        held = [own[:1].repeat_interleave(STEPS, 0) for own in codes]
        held[layer][1:] = codes[layer][rng.integers(len(codes[layer]), size=STEPS - 1)]
        rows.append(model.decode(held, condition=label))
    return torch.cat(rows)


def _in_the_plane(codes: np.ndarray, seed: int) -> np.ndarray:
    if codes.shape[1] == 1:  # spread out, or all would lie on one line
        return np.column_stack([codes, np.random.default_rng(seed).random(len(codes))])
    if codes.shape[1] == 2 or not codes.std(0).any():
        return codes[:, :2]
    from sklearn.manifold import TSNE

    return TSNE(perplexity=min(30, len(codes) / 4), max_iter=500, random_state=seed % 2**32).fit_transform(codes)
