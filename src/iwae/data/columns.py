"""Between a table's own values and those that its model sees."""

from collections.abc import Sequence

import numpy as np

from iwae.sheets.columns import CLASSES, Column
from iwae.sheets.cycles import wait_between


def for_model(values: Sequence[np.ndarray], columns: Sequence[Column]) -> list[np.ndarray]:
    """Turns the modelled columns' own values into those that the model sees."""
    seen = []
    for own, column in zip(values, columns, strict=True):
        if column.bin_width:
            own = (own / column.bin_width).round() * column.bin_width
        if (start := column.after) is not None:
            seen.append(wait_between(values[start], own, (columns[start].pattern, column.pattern)))
        else:
            seen.append(own - column.origin if column.origin else own)
    return seen


def from_model(
    x: np.ndarray, columns: Sequence[Column], known: Sequence[np.ndarray] | None = None, valid: bool = True
) -> list[np.ndarray]:
    """The way back, for the cells that are not `known`. If `valid`, each is a value that its column could hold."""
    values = []
    for position, column in enumerate(columns):
        own = x[:, position].astype(np.float64) + column.origin
        values.append(column.nearest_valid(own) if valid and column.kind not in CLASSES else own)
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
