"""Between a table's own values and those that its model sees."""

from collections.abc import Sequence

import numpy as np

from iwae.sheets.columns import CLASSES, Column


def for_model(values: Sequence[np.ndarray], columns: Sequence[Column]) -> list[np.ndarray]:
    """Turns the modelled columns' own values into those that the model sees."""
    seen = []
    for own, column in zip(values, columns, strict=True):
        if column.bin_width:
            own = (own / column.bin_width).round() * column.bin_width
        seen.append(
            own - values[column.after] if column.after is not None else own - column.origin if column.origin else own
        )
    return seen


def from_model(
    x: np.ndarray, columns: Sequence[Column], known: Sequence[np.ndarray] | None = None, valid: bool = True
) -> list[np.ndarray]:
    """The way back, for the cells that are not `known`. If `valid`, each is a value that its column could hold."""
    values = []
    for position, column in enumerate(columns):
        own = x[:, position].astype(np.float64) + column.origin
        values.append(nearest_valid(own, column) if valid and column.kind not in CLASSES else own)
    for end, column in enumerate(columns):
        if (start := column.after) is not None:
            wait = values[end]
            if known is not None:
                values[start] = first_present(known[start], known[end] - wait, values[start])
            values[end] = values[start] + wait
    return values if known is None else list(map(first_present, known, values))


def first_present(*choices: np.ndarray) -> np.ndarray:
    values = choices[0]
    for other in choices[1:]:
        values = np.where(np.isnan(values), other, values)
    return values


def nearest_valid(values: np.ndarray, column: Column) -> np.ndarray:
    """Returns the nearest values that the column could hold. NaN stays."""
    if column.grid:
        return _nearest(column.grid, values)
    if column.kind != "real":
        low = column.low - column.bin_width / 2
        high = None if column.kind in ("positive", "count") else column.high + column.bin_width / 2
        values = values.clip(low if column.kind == "time" or column.low < 0 else max(low, 0), high)
    if column.recurring:
        usual = _nearest(column.recurring, values)
        values = np.where(np.abs(values - usual) <= column.step + 2.0**-21 * np.abs(usual), usual, values)
    if column.log_unit and column.step < 1e-2 * column.log_unit:  # no more digits than float32 has
        unit = 10.0 ** (np.floor(np.log10(np.abs(values) + column.step)) - 6)
        values = np.where(np.isin(values, column.recurring), values, np.round(values / unit) * unit)
    return column.rounded(values)


def _nearest(choices: Sequence[float], values: np.ndarray) -> np.ndarray:
    grid = np.array(choices)
    return np.where(np.isnan(values), np.nan, grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)])
