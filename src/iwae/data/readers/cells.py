"""From the text of cells to numbers."""

import math
import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from iwae.base.errors import IwaeError

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"})
SWITCHES = {"true": 1.0, "false": 0.0}
COMMON_MISSING = dict.fromkeys(("", "NA", "N/A", "?"), "nan")
OTHER_MARK = {".": ",", ",": "."}
MINUS = "\N{MINUS SIGN}"
SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{SPACERS}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}

Block = tuple[list[int], list[str]]
"""The line of each row, and the rows' cells end to end."""


def parse_cell(cell: str, mark: str) -> float | None:
    """NaN for a missing cell, and None for one that is not a number with this decimal mark."""
    text = cell.strip().lower().replace(MINUS, "-")
    if text in MISSING:
        return math.nan
    if text in SWITCHES:
        return SWITCHES[text]
    if grouped := GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if OTHER_MARK[mark] in text or "_" in text:  # float() reads 2024_01 as 202401
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return None


def loose_value(cell: str) -> float | None:
    """The cell's value under whichever decimal mark fits."""
    value = parse_cell(cell, ".")
    return parse_cell(cell, ",") if value is None else value


class Numbers:
    """Reads a table's cells, all with the one decimal mark that the table shows."""

    def __init__(
        self, given: str | None, separator: str, read: Callable[[], Iterable[Block]], place: Callable[[Block, int], str]
    ) -> None:
        self.given, self.separator, self.read, self.place = given, separator, read, place

    @cached_property
    def mark(self) -> str:
        """From the first cell that can be read only one way. 1.234 and 1,234 can be read both."""
        if self.given:
            return self.given
        usual = "," if self.separator == ";" else "."
        doubt = None
        for block in self.read():
            for index, cell in enumerate(block[1]):
                if "." in cell or "," in cell:
                    fitting = [mark for mark in OTHER_MARK if parse_cell(cell, mark) is not None]
                    if len(fitting) == 1:
                        return fitting[0]
                    if fitting and doubt is None and usual not in cell:
                        doubt = f"{self.place(block, index)}, holds {cell!r}"
        if doubt:
            raise IwaeError(
                f"{doubt}, where {OTHER_MARK[usual]!r} may mark decimals or thousands, and no other cell settles it. "
                "Set decimal to '.' or ','."
            )
        return usual

    def parse(self, block: Block) -> np.ndarray:
        cells = block[1]
        joined = "\0".join(cells)
        mark = self.mark if "." in joined or "," in joined else "."
        if OTHER_MARK[mark] not in joined and "_" not in joined:
            plain = cells if mark == "." else joined.replace(",", ".").split("\0")
            for attempt in (plain, map(COMMON_MISSING.get, plain, plain)):
                try:
                    return np.fromiter(map(float, attempt), np.float64, len(cells))
                except ValueError:
                    continue
        values = [parse_cell(cell, mark) for cell in cells]
        if None in values:
            index = values.index(None)
            raise IwaeError(f"{self.place(block, index)}, holds {cells[index][:60]!r}, {_cause(cells[index], mark)}")
        return np.array(values)


def _cause(cell: str, mark: str) -> str:
    if loose_value(cell) is not None:
        return f"but the table's decimal mark is {mark!r}. Use one mark throughout, or set decimal."
    return (
        "which is not a number. Correct or empty the cell, or keep the column out of the model with id_column, "
        "label_column or ignore_columns."
    )
