"""From the text of a cell to a number."""

import math
import re
from collections.abc import Iterable

GAPS = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "--", ".", "..", "n.d.", "n.a."}
    | {"\N{EN DASH}", "\N{EM DASH}"}
)
PLAIN_GAPS = ["", "NA", "N/A", "NaN", "nan", "?"]  # which pandas takes out as it parses
SWITCHES = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}
MINUS = "\N{MINUS SIGN}"
SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{other}{SPACERS}])\d{{3}}(\1\d{{3}})*([{mark}]\d*)?")
    for mark, other in OTHER_MARK.items()
}
UNIT = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺%]|USD|EUR|GBP|CHF|JPY|kr|zł"
WITH_UNIT = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+{MINUS}])?(?P<before>(?:{UNIT})\s?)?(?P<digits>[-+{MINUS}]?[\d.,][\d.,{SPACERS}]*?)"
    rf"(?P<after>\s?(?:{UNIT}))?(?(open)\))"
)


def parse_cell(cell: str, mark: str) -> float | None:
    """NaN for a missing cell, and None for one that is not a number with this decimal mark."""
    text = cell.strip().lower().replace(MINUS, "-")
    if text in GAPS:
        return math.nan
    if text in SWITCHES:
        return SWITCHES[text]
    if (value := _plain(text, mark)) is not None or not (parts := WITH_UNIT.fullmatch(cell.strip())):
        return value
    if (value := _plain(parts["digits"].replace(MINUS, "-"), mark)) is None:
        return None
    return -value if parts["open"] or parts["sign"] in ("-", MINUS) else value  # accountants write (5) for -5


def pattern_of(cell: str) -> str:
    """Its unit and where that stands, such as "${}" or "{} %"."""
    parts = WITH_UNIT.fullmatch(cell.strip())
    return f"{parts['before'] or ''}{{}}{parts['after'] or ''}" if parts else "{}"


def loose_value(cell: str) -> float | None:
    """The cell's value under whichever decimal mark fits."""
    value = parse_cell(cell, ".")
    return parse_cell(cell, ",") if value is None else value


def fitting_marks(cell: str) -> list[str]:
    """1.234 and 1,234 can be read with both."""
    marks = [mark for mark in OTHER_MARK if parse_cell(cell, mark) is not None]
    return ["."] if len(marks) == 2 and cell.lstrip(" (-").startswith(("$", "£")) and "," in cell else marks


def settled_mark(columns: Iterable[Iterable[str]]) -> str | None:
    """From the first cell that can be read only one way, in a column that is not text."""
    for column in columns:
        fits = (fitting_marks(cell) for cell in column if "." in cell or "," in cell)
        texts, votes = 0, []
        for marks in fits:
            texts += not marks
            votes += marks if len(marks) == 1 else []
            if texts + len(votes) > 20:
                break
        if len(votes) > texts:
            return votes[0]
    return None


def _plain(text: str, mark: str) -> float | None:
    if grouped := GROUPED[mark].fullmatch(text):
        text = text.replace(grouped[1], "")
    if OTHER_MARK[mark] in text or "_" in text:  # float() reads 2024_01 as 202401
        return None
    try:
        return float(text.replace(mark, "."))
    except ValueError:
        return None
