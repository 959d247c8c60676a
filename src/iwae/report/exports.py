"""Per-example results as CSV, in the order of the input."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from iwae.base.csv_files import as_text, write_table
from iwae.base.errors import IwaeError
from iwae.base.files import PathLike
from iwae.data.readers.examples import blocks
from iwae.data.splits import Split
from iwae.evaluation.estimate import Estimate
from iwae.evaluation.probe import all_codes
from iwae.models.model import Model
from iwae.models.moments import ACTIVE_FROM, posterior_mean_moments, top_scale_is_free
from iwae.models.trace import noise_columns

NOISE_BY_POSITION = (
    "Noise is drawn by row number, so the same row in another place scores differently, by about its mc_stderr. "
    "Pixels that are binarised at random are drawn by row number too, which moves it further."
)


def write_log_likelihoods(path: PathLike, splits: Mapping[str, Split], estimates: Sequence[Estimate]) -> None:
    """The estimates cover the splits' examples, one after another."""
    tables = [torch.stack([e.per_example, e.monte_carlo_variance.sqrt(), e.ess, e.pareto_k], dim=1) for e in estimates]
    _write(path, splits, ["log_likelihood", "mc_stderr", "ess", "pareto_k"], torch.cat(tables))


def write_codes(
    path: PathLike, splits: Mapping[str, Split], model: Model, seed: int = 0, active_only: bool = False
) -> None:
    """Writes the codes as CSV. Column `h1_7` is unit 7 of layer 1, which keeps its number when others are pruned."""
    first = model.codes(next(iter(splits.values()))[:1])
    names = [name for layer, code in enumerate(first) for name in code_names(model, layer, code.shape[1:])]
    codes = torch.cat([all_codes(model, split, seed) for split in splits.values()])
    if active_only:
        if len(codes) < 20:
            raise IwaeError(
                "So few examples cannot show which units are active. Prune the model, and encode with that."
            )
        active = codes.var(0) >= ACTIVE_FROM
        if top_scale_is_free(model):
            shares = posterior_mean_moments(model, max(splits.values(), key=len), seed)[1][-1]
            active[-first[-1].numel() :] = (shares >= ACTIVE_FROM).repeat_interleave(first[-1][0, 0].numel())
        names, codes = list(itertools.compress(names, active.tolist())), codes[:, active]
    _write(path, splits, names, codes)


def code_names(model: Model, layer: int, shape: Sequence[int]) -> list[str]:
    return [f"h{layer + 1}_{unit + 1}" for unit in noise_columns(model.units[layer], shape)]


def write_image_scores(path: PathLike, images: Split, scores: Tensor) -> None:
    """The oddest image has rank 1."""
    ranks = 1 + scores.argsort(descending=True, stable=True).argsort()
    _write(path, {"": images}, ["score", "rank"], torch.stack([scores.round(decimals=3), ranks], 1))


def number_rows(values: np.ndarray) -> Iterator[list[str]]:
    """Yields each row's numbers with the digits that float32 needs. NaN is an empty cell."""
    for _, part in blocks(values):
        cells = pa.array(part.astype(np.float32).ravel(), from_pandas=True).cast(pa.string()).fill_null("")
        yield from cells.to_numpy(zero_copy_only=False).reshape(part.shape).tolist()


def _write(path: PathLike, splits: Mapping[str, Split], names: Sequence[str], values: Tensor) -> None:
    rows = np.concatenate([split.rows for split in splits.values()])
    columns = {"row": (rows + 1).tolist()}
    if list(splits) != [""]:
        columns["split"] = [name for name, split in splits.items() for _ in range(len(split))]
    for name, attribute in (("id", "ids"), ("label", "labels")):
        parts = [getattr(split, attribute) for split in splits.values()]
        if any(part is not None for part in parts):
            filled = zip(parts, map(len, splits.values()), strict=True)
            columns[name] = [
                cell for part, size in filled for cell in ([None] * size if part is None else part.tolist())
            ]
    # The built-in sets number each split from 1, so theirs stay apart.
    order = np.argsort(rows) if len(np.unique(rows)) == len(rows) else np.arange(len(rows))
    lines = zip(order.tolist(), number_rows(values.cpu().numpy()[order]), strict=True)
    write_table(path, [*columns, *names], ([as_text(own[i]) for own in columns.values()] + cells for i, cells in lines))
