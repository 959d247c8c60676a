"""Pictures of a model: what it generates, how it reconstructs, and its outer weights."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from iwae.base.plotting import image_grid
from iwae.data.splits import Split
from iwae.models.chain import Chain
from iwae.models.model import Model
from iwae.models.networks import TanhMLP
from iwae.report import column_plots
from iwae.sheets.column_types import plain_column

MOST_WEIGHT_TILES, EXTREMES = 400, 30


def model_pictures(model: Model, test: Split, seed: int = 0) -> dict[str, Any]:
    """Draws samples, reconstructions and, where a layer maps onto the data, weights."""
    if model.schema.table is not None:  # its inputs and outputs are not its columns
        return {}
    if model.schema.image_shape is None:
        x = test[:500].observed(seed)
        pictures: dict[str, Any] = {
            "reconstructions": column_plots.reconstructions(model, x, model.reconstruct(test[:500], seed=seed).cpu())
        }
        names = model.schema.columns or [f"column {number + 1}" for number in range(x.shape[1])]
        columns = [
            plain_column(name, 0, cells.double().numpy())
            for name, cells in zip(names[: column_plots.MOST_PANELS], x.T, strict=False)
        ]
        pictures["samples"] = column_plots.marginals(columns, x, model.sample(2000, seed=seed, mean=False).cpu())
        return pictures | {
            name: column_plots.weight_map(model, rows) for name, rows in outer_weights(model).items() if rows.ndim == 2
        }
    x, rebuilt = test[:50].observed(seed), model.reconstruct(test[:50], seed=seed).cpu()
    # Each row of examples above its reconstructions.
    both = torch.cat([torch.cat(pair) for pair in zip(x.split(10), rebuilt.split(10), strict=True)])
    pictures = {"reconstructions": data_grid(model, both, min(10, len(x)))}
    classes = np.resize(model.schema.classes, 10).repeat(10) if model.schema.classes else None
    pictures["samples"] = data_grid(model, model.sample(100, seed=seed, condition=classes), 10)
    return pictures | {name: weight_grid(model, rows) for name, rows in outer_weights(model).items()}


def extreme_pictures(model: Model, test: Split, order: np.ndarray, seed: int) -> dict[str, Any]:
    """Draws the likeliest and the least likely examples. `order` lists them from the likeliest."""
    count = min(EXTREMES, len(order) // 2)
    if model.schema.image_shape is None or not count:
        return {}
    ends = {"best": order[:count], "worst": order[::-1][:count].copy()}
    return {name: data_grid(model, test[rows].observed(seed), min(10, count)) for name, rows in ends.items()}


def data_grid(model: Model, x: Tensor, columns: int) -> Image.Image:
    return image_grid(intensities(model, x), columns)


def intensities(model: Model, x: Tensor) -> np.ndarray:
    """Returns examples as [images, channels, height, width], with black at 0 and white at 1."""
    assert model.schema.image_shape is not None
    images = x.cpu().float().reshape(-1, *model.schema.image_shape).numpy()
    low, high = model.likelihood.shades or np.nanpercentile(images, [0.5, 99.5])
    return (images - low) / ((high - low) or 1)


def weight_grid(model: Model, rows: Tensor) -> Image.Image:
    """Draws weights as tiles, each on its own scale, with zero as mid-grey."""
    rows = rows[:MOST_WEIGHT_TILES]
    tiles = rows.reshape(len(rows), *(model.schema.image_shape or ())) if rows.ndim == 2 else rows
    scaled = 0.5 + 0.5 * tiles / tiles.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    return image_grid(scaled.numpy(), math.ceil(math.sqrt(len(rows))), width=880)


def outer_weights(model: Model) -> dict[str, Tensor]:
    """The encoder's first weights and the decoder's last, with a row or a filter for each hidden unit."""
    if not isinstance(model, Chain):
        return {}
    features, found = model.schema.features, {}
    first = next((m for m in model.encoders[0].modules() if isinstance(m, nn.Linear | nn.Conv2d)), None)
    if isinstance(first, nn.Conv2d) or (first is not None and first.in_features == features):
        found["encoder_weights"] = first.weight
    decoder = [m for m in model.decoders[0].modules() if isinstance(m, nn.Linear)]
    if isinstance(model.decoders[0], TanhMLP) and model.likelihood.widths[0] == features:
        found["decoder_weights"] = decoder[-len(model.likelihood.heads)].weight.T
    elif decoder and decoder[-1].out_features == features:
        found["decoder_weights"] = decoder[-1].weight.T
    return {name: weight.detach().cpu().double() for name, weight in found.items()}
