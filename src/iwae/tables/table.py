"""A user's table, read for a model: its cells as the model takes them, and the way back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.validation import check
from iwae.data.columns import CLASSES, Column, for_model
from iwae.data.readers.examples import Request
from iwae.data.readers.kinds import Cells
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import open_sheet
from iwae.data.readers.sheets import Sheet
from iwae.data.readers.tables import cells_of, read_columns
from iwae.data.schema import Schema


@dataclass
class Table:
    sheet: Sheet
    cells: list[Cells]  # of the modelled columns
    columns: list[Column]
    values: list[np.ndarray]  # in float64, as they are in the table
    x: Tensor
    constants: dict[int, Column]  # by their place in the sheet

    @classmethod
    def read(cls, source: Any, schema: Schema, columns: Sequence[Column], **options: Any) -> "Table":
        """`columns` are the schema's own or, for a model of plain numbers, those that were found for it."""
        request = Request(check(DataOptions, options), schema.columns, schema, tuple(columns))
        sheet, modelled = open_sheet(source, request), [column for column in columns if column.modelled]
        values = read_columns(cells := cells_of(sheet, request), modelled)
        x = np.empty((len(sheet.cells), len(modelled)), np.float32)
        with np.errstate(over="ignore"):
            for position, column in enumerate(for_model(values, modelled)):
                x[:, position] = column
        for row, position in np.argwhere(np.isinf(x))[:1]:
            raise IwaeError(f"{sheet.place(row, cells[position].column)}, is infinite. Correct it, or empty the cell.")
        styled = [
            replace(column, pattern=own.written_as or column.pattern)
            for column, own in zip(modelled, cells, strict=True)
        ]
        return cls(sheet, cells, styled, values, torch.from_numpy(x), _constants(sheet, columns))

    def completed(self, x: Tensor, valid: bool = True) -> list[np.ndarray]:
        """The table's own values, with those of x in the gaps."""
        return from_model(x, self.columns, self.values, valid)


def from_model(
    x: Tensor, columns: Sequence[Column], known: Sequence[np.ndarray] | None = None, valid: bool = True
) -> list[np.ndarray]:
    """If `valid`, each is a value that its column could hold."""
    values = []
    for position, column in enumerate(columns):
        own = x[:, position].double().numpy() + column.origin
        values.append(_nearest_valid(own, column) if valid and column.kind not in CLASSES else own)
    for end, column in enumerate(columns):
        if (start := column.after) is not None:
            wait = values[end]
            if known is not None:
                values[start] = _first_present(known[start], known[end] - wait, values[start])
            values[end] = values[start] + wait
    return values if known is None else list(map(_first_present, known, values))


def _constants(sheet: Sheet, columns: Sequence[Column]) -> dict[int, Column]:
    names = sheet.names or [str(number + 1) for number in range(sheet.cells.shape[1])]
    constants = {column.name: column for column in columns if column.kind == "constant" and column.levels}
    return {
        place: constants[name]
        for place, name in enumerate(names)
        if name in constants and place not in sheet.roles.features
    }


def _nearest_valid(values: np.ndarray, column: Column) -> np.ndarray:
    if column.grid:
        grid = np.array(column.grid)
        return grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values).clip(max=len(grid) - 1)]
    rounded = (np.round(values / column.step) * column.step).round(column.decimals)
    if column.kind == "real":
        return rounded + 0.0
    return rounded.clip(column.low, None if column.kind in ("positive", "count") else column.high) + 0.0


def _first_present(*choices: np.ndarray) -> np.ndarray:
    values = choices[0]
    for other in choices[1:]:
        values = np.where(np.isnan(values), other, values)
    return values
