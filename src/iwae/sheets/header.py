"""Telling a table's header from its titles and its data. A row of data has the kinds of value of the rows below."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from iwae.base.errors import IwaeError
from iwae.sheets.cells import GAP_MARKS
from iwae.sheets.grid import Grid
from iwae.sheets.names import tidy_name
from iwae.sheets.numbers import FLAG, NUMBER, SWITCHES
from iwae.sheets.times import LOOKS_LIKE_TIME

HEAD_ROWS, HEAD_CELLS, MOST_TITLE_ROWS = 200, 2**15, 30
YEARS = range(1800, 2101)
GAP, WORD = "", "word"


class Row:
    fits = misfits = 0  # its cells in columns of numbers or times: those of the column's kind, and the others

    def __init__(self, index: int, cells: list[str]) -> None:
        self.index, self.cells, self.kinds = index, cells, list(map(kind_of, cells))
        self.filled = sum(map(bool, cells))
        self.numbers = [float(cell.replace(",", ".")) for cell in cells if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
        self.is_whole = all(map(float.is_integer, self.numbers))
        self.steps = {later - earlier for earlier, later in pairwise(self.numbers)}


def kind_of(cell: str) -> str:
    if cell.lower() in GAP_MARKS:
        return GAP
    if number := NUMBER["."].fullmatch(cell) or NUMBER[","].fullmatch(cell):
        return "number" + ("" if FLAG.fullmatch(number["after"]) else re.sub(r"\W", "", number["after"]))
    return "number" if cell.lower() in SWITCHES else "time" if LOOKS_LIKE_TIME.fullmatch(cell) else WORD


def find_header(grid: Grid, used: np.ndarray, is_there: bool | None, wanted: Collection[str]) -> tuple[int | None, int]:
    """The grid's row that holds the names, and its first row of data. `used` are the rows that hold anything."""
    width = len(grid.columns)
    head = [Row(index, grid.row(index)) for index in used[: min(HEAD_ROWS, max(HEAD_CELLS // width, 8))]]
    full = [row.kinds for row in head if len(row.cells) == width]
    lower = (Counter(filter(None, kinds)) for kinds in zip(*full[len(full) // 2 :], strict=True))
    usual = [max(kinds, key=kinds.__getitem__, default=WORD) for kinds in lower]
    for row in head:
        typed = [own == kind for own, kind in zip(row.kinds, usual, strict=False) if kind != WORD and own != GAP]
        row.fits, row.misfits = sum(typed), len(typed) - sum(typed)
    top = next((i for i, (row, below) in enumerate(pairwise(head)) if not _is_title(row, below, width)), len(head) - 1)
    names = {tidy_name(name).casefold() for name in wanted}
    searched = head[:1] if all(map(str.isdigit, names)) else head
    at = next((i for i, row in enumerate(searched) if names and names <= set(map(str.casefold, row.cells))), None)
    if at is None and is_there is not False and set(usual) <= {WORD}:
        at = next((i for i in range(top, len(head)) if is_there or head[i].filled > width / 2), None)
        at = at if is_there or at is None or _recurring(head[at], head[at + 1 :]) <= width / 2 else None
    elif at is None and is_there is not False:
        at = _header_above_values(grid, head, is_there)
    if at is None or is_there is False:
        _check_not_one_column(grid, head, top)
        return None, head[top].index
    further = (row.index for i, row in enumerate(head) if i > at and not _continues_header(row, head[i + 1 :]))
    return head[at].index, next(further, head[-1].index + 1)


def counts_or_names_rows(cells: Sequence[str]) -> bool:
    counted = ([str(number) for number in range(start, start + len(cells))] for start in (0, 1))
    return list(cells) in counted or all(kind_of(cell) in (WORD, "time") for cell in cells)


def _is_title(row: Row, below: Row, width: int) -> bool:
    """Text that is narrower than the table, or stands above an empty row, or is a comment. An id alone is none."""
    is_narrow = len(row.cells) < width or (row.filled == 1 < width and not row.cells[0][-1:].isdigit())
    is_comment = bool(re.match(r"#(?![A-Z/0]+[!?]$)", row.cells[0]))  # #DIV/0! is a spoilt value
    return row.kinds[0] == WORD and (is_narrow or is_comment or (below.index > row.index + 1 and not row.fits))


def _header_above_values(grid: Grid, head: list[Row], is_there: bool | None) -> int | None:
    width = len(grid.columns)

    def may_be_names(i: int) -> bool:
        row, is_apart = head[i], i + 1 < len(head) and head[i + 1].index > head[i].index + 1
        is_title = (row.filled == 1 < width and row.cells[0]) or (is_apart and abs(len(row.cells) - width) > 1)
        is_comment = row.cells[0].startswith("#") and len(row.cells) != width + (row.cells[0] == "#")
        return row.misfits >= max(row.fits, 1) and not (is_title or is_comment)

    def merit(i: int) -> tuple[bool, int]:
        """A title or a row of group names seldom has as many different words as the header."""
        return abs(len(head[i].cells) - width) <= 1, len(set(head[i].cells) - {""}) - head[i].fits

    # Details of an export, such as "Rows,40", look like data. They end at a wider row of names, or at an empty row.
    start = 0
    for i, (above, row) in enumerate(pairwise(head[:MOST_TITLE_ROWS]), start=1):
        if above.fits and (above.filled > 2 or above.kinds[0] != WORD):
            break
        ends_details = above.filled <= 2 and (row.filled > 2 or row.index > above.index + 1)
        start = i if ends_details and may_be_names(i) and not row.fits and row.filled > 1 else start
    data = (i for i, row in enumerate(head) if i >= start and row.fits > row.misfits and len(row.cells) >= width - 1)
    first = next(data, len(head))
    if first < len(head) and _names_years(head[first], head[first + 1 :]):
        return first
    if candidates := list(filter(may_be_names, range(start, first))):
        return max(candidates, key=merit)
    if first == len(head):
        return 0 if is_there else None
    return first if is_there or _names_are_numbers(grid, head[first], head[first + 1 :]) else None


def _names_years(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row names years, as in `Country,1990,2000,2010`, above values that are no years."""

    def holds_years(own: Row) -> bool:
        is_ordered = all(step > 0 for step in own.steps) or all(step < 0 for step in own.steps)
        return len(own.numbers) == len(row.numbers) > 0 and is_ordered and all(n in YEARS for n in own.numbers)

    by_chance = len(below) / 10 if len(row.numbers) > 2 else 0
    return bool(below) and row.kinds[0] != "number" and holds_years(row) and sum(map(holds_years, below)) <= by_chance


def _names_are_numbers(grid: Grid, row: Row, below: Sequence[Row]) -> bool:
    """Whether a first row of numbers is pandas' header: 0, 1, 2 and so on, or above an index. Refuses doubtful rows."""
    index = [other.cells[0] for other in below]
    if row.cells[0] == "" and len(below) > 2 and counts_or_names_rows(index):
        return True
    counts, others_count = row.steps == {1}, any(other.is_whole and other.steps == {1} for other in below)
    is_unlike = not any(other.is_whole for other in below) or (counts and len(row.numbers) > 2 and not others_count)
    if below and row.numbers == list(range(row.filled)) and len(row.cells) > 1:
        return (row.cells[0] == "" and all(index)) or is_unlike
    has_word = row.misfits and any(re.match(r"[^\W\d]{2}", cell) for cell in row.cells)
    if has_word or (below and is_unlike and row.is_whole and len(row.numbers) > 2 and min(row.steps) > 0):
        raise IwaeError(
            f"{grid.origin}, {grid.row_name(row.index)}, holds {', '.join(cell[:30] for cell in row.cells[:3])} and so "
            "on from column 1, which may be names or values. Set header to true or false."
        )
    return False


def _continues_header(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row belongs to the header, as a row of units does, or Qualtrics' questions."""
    has_no_value = row.misfits > 0 and not row.fits and not any(cell[:1] in ("<", ">", "#") for cell in row.cells)
    if set(row.cells) == {"", "-"} and not any("-" in other.cells for other in below):  # a dash stands for no unit
        return True
    return has_no_value and any(other.fits for other in below) and not _recurring(row, below)


def _recurring(row: Row, below: Sequence[Row]) -> int:
    """How many of the row's cells occur again in their column."""
    others = [other.cells for other in below if other.cells != row.cells]
    return sum(any(cells[i : i + 1] == [cell] for cells in others) for i, cell in enumerate(row.cells) if row.kinds[i])


def _check_not_one_column(grid: Grid, head: list[Row], top: int) -> None:
    """A name above rows like 1,5 is a header above decimal commas, or a title above two columns."""
    pairs = (re.fullmatch(r"[+-]?\d+(,\d+)?", ",".join(row.cells)) for row in head[top:])
    if grid.separator == "," and top and len(head[top - 1].cells) == 1 < len(grid.columns) and all(pairs):
        raise IwaeError(
            f"{grid.origin}, {grid.row_name(head[top].index)}, holds {','.join(head[top].cells)!r}, which may be one "
            f"column or two. Set decimal to ',' for one, or delete {grid.row_name(head[top - 1].index)} for two."
        )
