"""Columns' names: tidying them, and finding the column that a user or a model means."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from iwae.base.errors import IwaeError
from iwae.base.listing import listed

PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")


def column_name(number: int, name: str | None) -> str:
    return f"column {number} ({name!r})" if name else f"column {number}"


def distinct_names(names: Sequence[str]) -> list[str]:
    """Numbers repeated names as pandas does, as in a and a.1. A first column without a name is an index."""
    given, repeats, distinct = set(names), Counter[str](), []
    for name in [names[0] or "Unnamed: 0", *names[1:]]:
        own = name
        while name and repeats[name] and (own == name or own in given):
            own = f"{name}.{repeats[name]}"
            repeats[name] += 1
        repeats[name] = repeats[name] or 1
        distinct.append(own)
    return distinct


def tidy_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").strip())


def find_column(wanted: str, option: str, names: Sequence[str] | None, width: int, origin: str) -> int:
    if names is None:
        if wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        raise IwaeError(f"{option} is {wanted!r}, but {origin} has no header. Give a column number from 1 to {width}.")
    if (column := name_finder(names)(tidy_name(wanted))) is None:
        raise IwaeError(f"{option} is {wanted!r}, but {origin} has no such column. {_offer(wanted, names)}")
    return column


def find_columns(names: Sequence[str], wanted: Sequence[str], origin: str) -> list[int]:
    """Where a model's columns are among these."""
    position = name_finder(names)
    found = list(map(position, wanted))
    taken = Counter(found)
    for name, column in zip(wanted, found, strict=True):
        if column is None or (taken[column] > 1 and names[column] != name):
            raise IwaeError(f"{origin} lacks column {name!r} of the training data. {_offer(name, names)}")
    return [column for column in found if column is not None]


def name_finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Finds that very name, or the only one that differs from it in letter case alone."""
    columns = defaultdict(list)
    for column, name in enumerate(names):
        columns[name.casefold()].append(column)

    def position(name: str) -> int | None:
        alike = columns.get(name.casefold(), [])
        found = [column for column in alike if names[column] == name] or alike
        return found[0] if len(found) == 1 else None

    return position


def _offer(wanted: str, names: Sequence[str]) -> str:
    lower = {name.lower(): name for name in names[:1000]}
    close = difflib.get_close_matches(wanted.lower(), lower, n=1)
    return (f"Did you mean {lower[close[0]]!r}? " if close else "") + f"Its columns are {listed(names)}."
