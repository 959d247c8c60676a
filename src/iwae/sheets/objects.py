"""Cells that are Python objects, as in a workbook or a data frame: from objects to text, and back."""

import datetime as dt
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from iwae.sheets.grid import TEXT, RawCells
from iwae.sheets.numbers import settled_mark

CONTAINERS = (list, tuple, set, dict, bytes, np.ndarray)
FROM_TEXT: dict[type, Callable[[str], Any]] = {  # a subclass comes before its parent
    bool: lambda text: {"true": True, "false": False, "1": True, "0": False}[text.lower()],
    int: lambda text: round(float(text.replace(",", "."))),
    float: lambda text: float(text.replace(",", ".")),
    Decimal: Decimal,
    pd.Timestamp: pd.Timestamp,
    dt.datetime: lambda text: pd.Timestamp(text).to_pydatetime(),
    dt.date: lambda text: pd.Timestamp(text).date(),
    dt.time: dt.time.fromisoformat,
    dt.timedelta: pd.Timedelta,
}


def text_of(cell: Any) -> str:
    """Returns a cell as text: empty for None and NaN, and without decimals for a whole number."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float):
        return "" if cell != cell else repr(float(cell)).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    return str(pd.Timedelta(cell) if isinstance(cell, dt.timedelta) else cell)


def raw_cells(cells: Sequence[Any]) -> RawCells:
    texts, kinds, mark = list(map(text_of, cells)), set(map(type, cells)), None
    if any(isinstance(cell, float) and "." in text for cell, text in zip(cells, texts, strict=True)):
        # Numbers that are stored as numbers take the decimal mark of those beside them that are stored as text.
        mark = settled_mark(pa.array([cell for cell in cells if isinstance(cell, str)], TEXT)) or "."
        texts = [
            text.replace(".", mark) if isinstance(c, float) else text for c, text in zip(cells, texts, strict=True)
        ]
    declared = "text" if any(issubclass(kind, CONTAINERS) for kind in kinds) else None
    return RawCells(pa.array(texts, TEXT), mark="." if Decimal in kinds else mark, declared=declared)


def usual_type(cells: Sequence[Any], default: type = str) -> type:
    """The commonest type among these cells, as one that text can be turned into."""
    kinds = Counter(type(cell.item() if isinstance(cell, np.number | np.bool_) else cell) for cell in cells)
    kind = max(kinds, key=kinds.__getitem__, default=default)
    kind = (
        float if kind is int and float in kinds else dt.datetime if kind is dt.date and dt.datetime in kinds else kind
    )
    return next((known for known in FROM_TEXT if issubclass(kind, known)), str)


def as_objects(texts: Sequence[str], kind: type, like: Sequence[Any] = ()) -> list[Any]:
    """A text that a cell of `like` has becomes that cell. Any other becomes a `kind`, or stays text if it is none."""
    known = {"": None} | {text_of(cell): cell for cell in like}
    for text in set(texts) - known.keys():
        known[text] = text
        with suppress(ValueError, KeyError, ArithmeticError):
            known[text] = FROM_TEXT[kind](text)
    return [known[text] for text in texts]
