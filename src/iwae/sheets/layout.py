"""Finding the table among a file's rows: its header, its rows of data, and the titles and notes around them."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from iwae.base.errors import IwaeError
from iwae.sheets.grid import Grid, as_numpy
from iwae.sheets.header import WORD, counts_or_names_rows, find_header, kind_of
from iwae.sheets.names import column_name, tidy_name


class Layout(NamedTuple):
    """Rows are the grid's."""

    names: list[str] | None
    header: int | None
    rows: np.ndarray  # of data
    notes: np.ndarray  # further rows of the header, headings and footnotes


def find_layout(grid: Grid, has_header: bool | None, wanted: Collection[str]) -> Layout:
    """Finds the header, the rows of data and the notes. `wanted` are names that the header should hold."""
    if not grid.has_layout:
        return Layout(grid.names and list(map(tidy_name, grid.names)), None, np.arange(len(grid.lengths)), np.empty(0))
    filled = np.count_nonzero([~column.empty for column in grid.columns], axis=0)
    used = np.flatnonzero((filled > 0) | (grid.lengths > len(grid.columns)))
    if not len(used):
        raise IwaeError(f"{grid.origin} holds no rows. Export or fetch it again.")
    header, first = find_header(grid, used, has_header, wanted)
    rows = used[used >= first]
    rows = rows[~_is_note(grid, rows, filled[rows], header)]
    if not len(rows):
        raise IwaeError(f"{grid.origin} has a header, but no rows below it. Export it again.")
    # Trailing separators make empty columns, which a row need not have.
    needed = max((n for n, column in enumerate(grid.columns, 1) if not column.empty[rows].all()), default=0)
    names = None if header is None else _names(grid, header, rows, needed)
    for row in rows[(grid.lengths[rows] < needed) | (grid.lengths[rows] > len(grid.columns))][:1]:
        start = f"{grid.origin}, {grid.row_name(row)}, has {(length := grid.lengths[row])} cells where the table has"
        if length < needed:
            lacking = column_name(length + 1, names[length] if names else None)
            raise IwaeError(f"{start} {needed}: it ends before {lacking}. Complete the row, or delete it.")
        raise IwaeError(
            f"{start} {needed}: column {length} is one too many. Put cells that hold a separator in quotes."
        )
    return Layout(names, header, rows, np.setdiff1d(used[used > (rows[0] if header is None else header)], rows))


def _is_note(grid: Grid, rows: np.ndarray, filled: np.ndarray, header: int | None) -> np.ndarray:
    """Comments, repeats of the header, and headings or footnotes: text alone in the first column, unlike the rest."""
    width, lengths, first = len(grid.columns), grid.lengths[rows], grid.columns[0].text.take(rows)
    is_note = as_numpy(pc.starts_with(first, "#")) & (lengths != width)
    if header is not None and (names := grid.row(header))[0]:
        for i in np.flatnonzero(as_numpy(pc.equal(first, names[0]))):
            is_note[i] |= grid.row(rows[i]) == names
    alone, others = np.flatnonzero(filled == 1), first.filter(filled > 1)
    if shapes := set(map(_shape, others[:: len(others) // 1000 + 1].to_pylist())):
        alone = alone[~as_numpy(pc.is_in(first.take(alone), others))]
        for i, cell in zip(alone, first.take(alone).to_pylist(), strict=True):
            is_unlike = lengths[i] < width or _shape(cell) not in shapes or (width > 3 and "9" not in _shape(cell))
            is_note[i] |= is_unlike and kind_of(cell) in (WORD, "time")
    return is_note


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell))


def _names(grid: Grid, header: int, rows: np.ndarray, needed: int) -> list[str]:
    width, cells = len(grid.columns), grid.row(header)
    if cells[0] == "#" and len(cells) > width:  # NumPy's savetxt writes "# " before the header
        del cells[0]
    if len(cells) == needed - 1 and counts_or_names_rows(grid.columns[0].text.take(rows[:200]).to_pylist()):
        cells.insert(0, "")  # R's write.table leaves no cell above the row names
    if any(cells[width:]) or len(cells) < needed:
        hint = " Numbers with decimal commas need quotes, or another separator." * (grid.separator == ",")
        raise IwaeError(
            f"{grid.origin}, {grid.row_name(header)}, names {len(cells)} columns, but {grid.row_name(rows[0])} has "
            f"{grid.lengths[rows[0]]} cells. Give every column one name, and every row one cell for each.{hint}"
        )
    return list(map(tidy_name, [cells[0].removeprefix("# "), *cells[1:], *[""] * width][:width]))
