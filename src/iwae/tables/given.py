"""The cells that all samples are to have, and the reasons to refuse them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.validation import check_choice
from iwae.rules.keeping import Rule
from iwae.rules.rows import Rows
from iwae.sheets.cells import spell
from iwae.sheets.columns import RARE, Column

REACH = 0.25  # of a column's range: so far beyond it, the model still knows something


def given_row(given: Mapping[str, Any], columns: Sequence[Column]) -> dict[str, Any]:
    """Returns a cell for each column, with None for those to draw."""
    row: dict[str, Any] = {column.name: None for column in columns}
    for name, value in given.items():
        alike = [own for own in row if own.casefold() == str(name).casefold()]
        check_choice("A given column", name := alike[0] if len(alike) == 1 else str(name), list(row))
        row[name] = value
    return row


def check_value(column: Column, columns: Sequence[Column], given: Any, value: float) -> None:
    """`value` is what the text or number `given` was read as."""
    words, start = [level for level in column.levels if level != RARE], f"{column.name} is given as {given!r}"
    if column.levels:
        if not value < len(words):
            check_choice(column.name, str(given), words[:50])
        return
    if np.isnan(value):
        expected = f"a time of the form {column.pattern}" if column.kind == "time" else "a number"
        raise IwaeError(f"{start}: it should be {expected}.")
    if column.after is not None:  # its own range is that of the wait
        column = replace(column, low=columns[column.after].low, high=columns[column.after].high + column.high)
    low, own, high = ends = np.array([column.low, value, column.high])
    if column.log_unit:
        low, own, high = np.arcsinh(ends / column.log_unit)
    if max(low - own, own - high) > REACH * (high - low) + column.bin_width or value < 0 <= column.low:
        first, last = spell(ends[::2], column)
        raise IwaeError(f"{start}, but the table's values lie between {first} and {last}. Give one in that range.")
    if column.kind in ("count", "ordinal") and abs((nearest := column.nearest_valid(ends[1:2])) - value) > 1e-6:
        raise IwaeError(f"{start}, which that column cannot hold. The nearest value is {spell(nearest, column)[0]}.")


def check_rules(rules: Sequence[Rule], rows: Rows, given: Mapping[str, Any]) -> None:
    """Refuses given cells that have led to rows which break a rule."""
    for rule in rules:
        if rule.broken(rows).any():
            cells = ", ".join(f"{name}={value}" for name, value in given.items())
            raise IwaeError(
                f"No row can have {cells} and keep the rule {rule.text(rows.columns)!r}. "
                "Give other values, or turn that rule off."
            )
