"""Narrowing values to float32, and noticing what that loses."""

from collections.abc import Sequence

import numpy as np

from iwae.base import large_arrays, limits
from iwae.base.progress import log
from iwae.data.readers.examples import Examples

TOLERATED_ERROR = 0.001  # as a share of a column's range


def narrowed(values: np.ndarray | Sequence[np.ndarray], examples: Examples) -> np.ndarray:
    """Converts [rows, columns], or a list of columns, to float32. It goes by blocks, to save memory."""
    rows, width = values.shape if isinstance(values, np.ndarray) else (len(values[0]), len(values))
    narrow, step = large_arrays.empty((rows, width), np.float32), max(256, limits.CELLS_AT_ONCE // width)
    low, high, error = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width)
    with np.errstate(over="ignore", invalid="ignore"):  # infinities are refused later, with their place
        for start in range(0, rows, step):
            part = slice(start, start + step)
            block = values[part] if isinstance(values, np.ndarray) else np.stack([column[part] for column in values], 1)
            narrow[part] = block = block.astype(np.float64, copy=False)
            error = np.fmax(error, np.fmax.reduce(np.abs(block - narrow[part])))
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        spread = high - low
    lost = np.flatnonzero((spread > 0) & np.isfinite(error) & (error > TOLERATED_ERROR * spread))
    for column in lost[:1]:
        others = f", and that of {len(lost) - 1} more" if len(lost) > 1 else ""
        log.warning(
            f"{examples.origin}: float32 loses variation of {examples.column_name(column)}{others}. Its values "
            f"span {spread[column]:.3g} around {low[column]:.9g}, and are rounded by up to "
            f"{error[column]:.3g}. Subtract a constant from the column, or rescale it."
        )
    return narrow
