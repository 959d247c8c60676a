"""Telling the user which cells were left as they are, why, and which option would change that."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from iwae.base.listing import first_few
from iwae.sheets.cells import Cells
from iwae.sheets.columns import Column
from iwae.sheets.sheet import Sheet

MOST_LINES = 12
WHY_NOT_FILLED = {
    "tickbox": ("it holds one value, as a tick box does", "constant"),
    "id": ("it holds ids", "category"),
    "personal": ("it holds names or contact details", "category"),
    "text": ("it holds free text or remarks", "category"),
    "constant": ("it held one value in training, as a tick box does", "constant"),
}


def describe_doubts(sheet: Sheet, typed: Sequence[tuple[Cells, Column]], with_gaps: bool = False) -> str:
    """Returns a line for each kind of cell that was left as it is. `with_gaps` adds gaps that cannot be filled."""
    lines = list(_about_rows(sheet))
    for cells, column in typed:
        lines += _about_cells(cells, column) if column.modelled else ()
        if with_gaps and column.kind in WHY_NOT_FILLED and (count := cells.gaps(column).sum()):
            lines.append(f"{cells.name}: {_counted(count, 'empty cell')}, because {why_not_filled(cells, column)}")
    return "".join(f"\n  {line}" for line in first_few(lines, MOST_LINES))


def why_not_filled(cells: Cells, column: Column) -> str:
    reason, kind = WHY_NOT_FILLED[column.kind]
    if cells.raw.declared == "text":
        return "it holds lists or the like."
    if column.kind == "constant" and not column.levels:
        return "it has too few values to learn from."
    return f"{reason}. To fill it, set types.{cells.name} to {kind}."


def _about_rows(sheet: Sheet) -> Iterator[str]:
    for rows, what in ((sheet.totals, "of totals"), (sheet.layout.notes, "of headings or notes")):
        if len(rows):
            yield f"{_counted(len(rows), 'row')} {what}, first {sheet.grid.row_name(rows[0])}."


def _about_cells(cells: Cells, column: Column) -> Iterator[str]:
    gaps = cells.gaps(column)
    is_doubtful = np.isnan(cells.read_as(column)) & ~gaps & ~cells.raw.empty
    is_doubtful &= cells.raw.stale is None or ~cells.raw.stale
    if words := [mark for mark, rows in cells.marks.items() if not gaps[rows[0]]]:
        rows = np.concatenate([cells.marks[mark] for mark in words])
        is_doubtful[rows] = False
        yield _about_texts(cells, np.sort(rows), "may be a word")
    if is_doubtful.any():
        expected = "time" if column.kind == "time" else "level of its scale" if column.levels else "number"
        yield _about_texts(cells, np.flatnonzero(is_doubtful), f"is no {expected}, so the model does not use it")


def _about_texts(cells: Cells, rows: np.ndarray, reason: str) -> str:
    texts = [text[:30] for text, _ in Counter(cells.texts(rows[:1000])).most_common(4)]
    listed = ", ".join(map(repr, texts[:3])) + " and others" * (len(texts) > 3)
    place = cells.table.grid.row_name(cells.table.rows[rows[0]])
    return (
        f"{cells.name}: {_counted(len(rows), 'cell')} with {listed}, first in {place}. Such a cell {reason}. "
        "If it is a gap, add it to na_values."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"
