"""A sheet: the table that lies in a file or a data frame, as named columns of cells."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from iwae.base.errors import IwaeError
from iwae.base.opening import PARQUET, WORKBOOKS, check_file, open_bytes, suffix
from iwae.base.progress import log
from iwae.sheets.cells import Cells, Conventions
from iwae.sheets.frames import ArrowGrid, FrameGrid, ParquetGrid
from iwae.sheets.grid import Grid, matches
from iwae.sheets.identifiers import find_people
from iwae.sheets.layout import find_layout
from iwae.sheets.names import distinct_names
from iwae.sheets.numbers import NUMBER, OTHER_MARK
from iwae.sheets.text import TextGrid
from iwae.sheets.totals import find_totals
from iwae.sheets.workbooks import WorkbookGrid

FEWEST_THOUSANDS = 5


def read_file(path: Path, encoding: str | None, decimal: str | None, key: str | None, key_is_required: bool) -> Grid:
    """Reads a file's bytes once, so that a later change to the file has no effect."""
    check_file(path)
    with open_bytes(path) as file:
        content = file.read()
    if suffix(path) in PARQUET:
        return ParquetGrid(content, path)
    if suffix(path) in WORKBOOKS:
        return WorkbookGrid(content, path, key, key_is_required)
    return TextGrid(content, path, encoding, decimal)


def read_frame(frame: Any, origin: str, named: Collection[str] = ()) -> Grid:
    """A data frame of pandas or Polars, an Arrow table, or an array."""
    if isinstance(frame, np.ndarray):
        return FrameGrid(pd.DataFrame(frame).infer_objects(), origin, has_names=bool(frame.dtype.names))
    return FrameGrid(frame, origin, named) if isinstance(frame, pd.DataFrame) else ArrowGrid(pa.table(frame), origin)


class Sheet:
    """The table that lies in a grid, as named columns of cells.

    `wanted` are names that the header should hold. `keep_totals` takes rows of totals as any other rows.
    """

    def __init__(
        self,
        grid: Grid,
        header: bool | None = None,
        decimal: str | None = None,
        na_values: Collection[str] = (),
        wanted: Collection[str] = (),
        keep_totals: bool = False,
    ) -> None:
        self.grid, self.origin, self.decimal, self.na_values = grid, grid.origin, decimal, na_values
        self.layout = find_layout(grid, header, wanted)
        self.names = self.layout.names and distinct_names(self.layout.names)
        self.rows, self.totals = self.layout.rows, self.layout.rows[:0]
        self.columns = self._read_columns()
        if not keep_totals and (is_total := find_totals(self.columns)).any() and not is_total.all():
            self.rows, self.totals = self.rows[~is_total], self.rows[is_total]
            self.columns = self._read_columns()

    def __len__(self) -> int:
        return len(self.rows)

    def row_name(self, row: int) -> str:
        return self.grid.row_name(self.rows[row])

    @property
    def usual_mark(self) -> str:
        return "," if self.grid.separator == ";" else "."

    @cached_property
    def people(self) -> np.ndarray | None:
        return find_people(self.columns)

    def check_decimal_mark(self, cells: Cells) -> None:
        """Refuses a column such as 1.234 between semicolons, where no cell of the table settles what the point is."""
        if self.decimal or cells.raw.is_numeric or cells.own_mark or self.settled_mark or not cells.is_mostly_numbers:
            return
        other, text = OTHER_MARK[self.usual_mark], cells.raw.text
        doubtful = np.flatnonzero(matches(text, f".*[{other}].*") & matches(text, NUMBER[other].pattern))
        if not len(doubtful):
            return
        start = f"{cells.quote(doubtful[0])}, where {other!r}"
        # Decimals have a fixed length or a varying one, but not three digits or none. Nor do they go between commas.
        are_thousands = matches(text, r"\d+").any() or self.grid.separator in (None, ",")
        if len(doubtful) < FEWEST_THOUSANDS or not are_thousands:
            raise IwaeError(
                f"{start} may mark decimals or thousands, and no other cell settles it. Set decimal to '.' or ','."
            )
        log.warning(f"{start} is read as marking thousands. If it marks decimals, set decimal to {other!r}.")

    def _read_columns(self) -> list[Cells]:
        table = Conventions(self.grid, self.rows, self.na_values)
        headers: Sequence[str | None] = self.names or [None] * len(self.grid.columns)
        columns = [Cells(table, position, header) for position, header in enumerate(headers)]
        settled = {cells.own_mark for cells in columns if not cells.raw.mark} - {None}
        self.settled_mark = self.usual_mark if len(settled) > 1 else next(iter(settled), None)
        table.mark = self.decimal or self.settled_mark or self.usual_mark
        numeric = [cells for cells in columns if cells.is_mostly_numbers and cells.present.any()]
        table.marks_among_numbers = {mark for cells in numeric for mark in cells.marks}
        return columns
