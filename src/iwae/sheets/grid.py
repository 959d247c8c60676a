"""What every format provides: raw cells that know where they lie, and a way to write some of them back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


class Fill(NamedTuple):
    """New cells for some rows of one column. The rows are the grid's, in rising order."""

    rows: np.ndarray
    cells: Sequence[Any]


Patch = Mapping[int, Fill]
"""New text for cells, by the position of their column."""


@dataclass(frozen=True)
class RawCells:
    """One column as the file holds it."""

    values: pa.Array  # text without the blanks around it, or numbers; "" or null where a cell is empty
    locked: np.ndarray | None = None  # cells that are never gaps, such as formulas and merged cells
    stale: np.ndarray | None = None  # formulas whose result was computed from a gap
    mark: str | None = None  # the decimal mark, where the format settles it
    declared: str | list[str] | None = None  # the type that the format declares, as `types` would give it

    @property
    def is_numeric(self) -> bool:
        return self.values.type != TEXT

    @cached_property
    def text(self) -> pa.Array:
        return self.values.cast(TEXT).fill_null("")

    @cached_property
    def empty(self) -> np.ndarray:
        return as_numpy(self.values.is_null() if self.is_numeric else pc.equal(self.text, ""))

    def take(self, rows: np.ndarray) -> "RawCells":
        """Returns the cells of these rows, which are in rising order."""
        unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        values = self.values.slice(rows[0], len(rows)) if unbroken else self.values.take(rows)
        locked, stale = (None if mask is None else mask[rows] for mask in (self.locked, self.stale))
        return replace(self, values=values, locked=locked, stale=stale)


class Grid:
    """Every row of a source, with any titles, notes and empty rows. The source is read once, and held in memory."""

    origin: str  # as messages name the source
    columns: list[RawCells]
    lengths: np.ndarray  # the number of cells in each row
    lines: np.ndarray  # each row's number as the user sees it, from 1
    names: list[str] | None = None  # where the format holds them apart from the rows
    has_layout = True  # whether the header and any notes lie among the rows
    index_columns: Sequence[int] = ()  # those that hold a data frame's index
    separator: str | None = None
    encoding = "utf-8"

    def row(self, row: int) -> list[str]:
        return [column.text[row].as_py() for column in self.columns]

    def row_name(self, row: int) -> str:
        return f"row {self.lines[row]}"

    def can_patch(self, path: Path) -> bool:
        """Whether a file of this name has the source's own format."""
        return False

    def write(self, file: BinaryIO, patch: Patch, added: Mapping[str, Fill]) -> None:
        """Writes the source with the patch applied, and the `added` columns on its right."""
        raise NotImplementedError


def as_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells match as a whole."""
    return as_numpy(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def wrapped(text: pa.Array, before: str, after: str) -> pa.Array:
    """Each cell between `before` and `after`."""
    return pc.binary_join_element_wise(pa.scalar(before, TEXT), text, pa.scalar(after, TEXT), pa.scalar("", TEXT))


def spread_out(rows: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the rows, evenly spaced."""
    return rows[:: len(rows) // count + 1]
