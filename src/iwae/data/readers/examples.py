"""What every reader is asked, and what it returns."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from iwae.base import limits
from iwae.data.readers.options import DataOptions
from iwae.data.schema import Schema
from iwae.sheets.columns import Column
from iwae.sheets.names import column_name

ImageShape = tuple[int, int, int]


@dataclass(frozen=True)
class Request:
    options: DataOptions
    columns: tuple[str, ...] | None = None  # those of the training data or the model, to be matched by name
    model: Schema | None = None  # when reading for a trained model
    table: tuple[Column, ...] | None = None  # the types that the columns must be read as
    sheet: Any = None  # the source as a `Sheet`, if it has been read already

    def remembered(self, option: str) -> Any:
        """Returns an option as it was for the model's training data."""
        if self.model is None:
            return None
        return (json.loads(self.model.detected) | json.loads(self.model.reading)).get(option)

    def option(self, name: str) -> Any:
        given = getattr(self.options, name)
        return self.remembered(name) if given is None else given

    def decimal(self, separator: str | None) -> str | None:
        """A mark that was found, and not given, holds only for files that are written alike."""
        return self.option("decimal") or self.remembered(f"decimal between {separator}")


@dataclass
class Examples:
    """The examples of one file or array, in input order."""

    origin: str  # as messages name it
    values: np.ndarray  # [examples, features], uint8 or float32
    image_shape: ImageShape | None = None
    columns: tuple[str, ...] | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    split: str | None = None  # of all the examples, where the source says so
    split_cells: np.ndarray | None = None  # the text of split_column
    row_name: Callable[[int], str] = lambda row: f"example {row + 1}"
    column_numbers: Sequence[int] | None = None  # of the features in the source, from 1
    detected: dict[str, Any] = field(default_factory=dict)  # for `Schema.detected`
    table: tuple[Column, ...] | None = None
    rules: str = "[]"  # for `Schema.rules`

    def __len__(self) -> int:
        return len(self.values)

    def column_name(self, column: int) -> str:
        number = self.column_numbers[column] if self.column_numbers else column + 1
        return column_name(number, self.columns[column] if self.columns else None)

    def place(self, row: int, column: int) -> str:
        return f"{self.origin}, {self.row_name(row)}, {self.column_name(column)}"


def blocks(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Runs of rows with the position of each, so that no temporary is as large as the data."""
    step = max(1, limits.CELLS_AT_ONCE // max(1, values.shape[1]))
    for start in range(0, len(values), step):
        yield start, values[start : start + step]
