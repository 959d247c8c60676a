"""Which columns of a table are features, and which are ids, labels or splits."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.examples import Examples, Request

ROLES = ("id_column", "label_column", "split_column")
PANDAS_INDEX = re.compile(r"Unnamed: 0(\.\d+)*")
WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Roles:
    features: list[int]
    aside: dict[str, int]  # by the option that names the column


def tidy_name(name: object) -> str:
    return unicodedata.normalize("NFC", str(name).replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").strip())


def assign_roles(names: Sequence[str] | None, width: int, request: Request, origin: str) -> Roles:
    if names is not None:
        names = [names[0] or _index_name(names), *names[1:]]
        _check_distinct(names, origin)

    def columns(option: str) -> list[int]:
        if (given := getattr(request.options, option)) is not None:
            return [find_column(name, option, names, width, origin) for name in _as_list(given, names)]
        return _recall(_as_list(request.remembered(option), names), names, width, request)

    aside = {role: column for role in ROLES for column in columns(role)}
    left_out = set(aside.values())
    if names is not None and request.columns is not None:
        features = find_columns(feature_names(names, range(width)) or (), request.columns, origin)
        used, known = left_out | set(features), {column.name for column in request.table or ()}
        if extra := [name for column, name in enumerate(names) if name and column not in used and name not in known]:
            log.info(f"{origin}: left out {_listed(extra)}, which the model does not take.")
        return Roles(features, aside)
    left_out |= set(columns("ignore_columns"))
    if request.table and width != sum(column.modelled for column in request.table):
        left_out |= {column.number - 1 for column in request.table if not column.modelled}
    for column, name in enumerate(names or ()):
        if PANDAS_INDEX.fullmatch(name) and column not in left_out:
            log.info(f"{origin}: left out column {column + 1}, an unnamed index. id_column={name!r} keeps it as ids.")
            left_out.add(column)
    if len(left_out) == width:
        raise IwaeError(f"{origin} has no columns left for the model. Keep at least one column of numbers.")
    return Roles([column for column in range(width) if column not in left_out], aside)


def feature_names(names: Sequence[str] | None, features: Sequence[int]) -> tuple[str, ...] | None:
    return None if names is None else tuple(names[column] or f"column {column + 1}" for column in features)


def attach(examples: Examples, role: str, cells: np.ndarray) -> None:
    """Ids are text. Labels are whole numbers if all of them read back unchanged, and text otherwise."""
    if role == "id_column":
        examples.ids = cells
    elif role == "split_column":
        examples.split_cells = cells
    else:
        labels = np.char.strip(cells)
        examples.labels = labels.astype(np.int64) if all(map(WHOLE.fullmatch, np.unique(labels))) else labels


def as_text(cells: Sequence[object], role: str, origin: str) -> np.ndarray:
    texts = cells if all(type(cell) is str for cell in cells) else [_text(cell) for cell in cells]
    longest = max(map(str, texts), key=len, default="")
    if len(longest) > limits.NAME_CHARACTERS:
        raise IwaeError(
            f"In {origin}, {role} has a cell above the limit of {limits.NAME_CHARACTERS:,} characters: "
            f"{longest[:40]!r}... Shorten it, or list the column in ignore_columns."
        )
    return np.array(texts, dtype=str)


def _index_name(names: Sequence[str]) -> str:
    """As pandas calls it. Each round trip through pandas adds one such column."""
    earlier = sum(bool(PANDAS_INDEX.fullmatch(name)) for name in names)
    return f"Unnamed: 0.{earlier}" if earlier else "Unnamed: 0"


def _text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def find_column(wanted: str, option: str, names: Sequence[str] | None, width: int, origin: str) -> int:
    if names is None:
        if wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        raise IwaeError(f"{option} is {wanted!r}, but {origin} has no header. Give a column number from 1 to {width}.")
    if (column := _finder(names)(tidy_name(wanted))) is None:
        raise IwaeError(f"{option} is {wanted!r}, but {origin} has no such column. {_offer(wanted, names)}")
    return column


def find_columns(names: Sequence[str], wanted: Sequence[str], origin: str) -> list[int]:
    """Where a model's columns are among these."""
    position = _finder(names)
    found = list(map(position, wanted))
    taken = Counter(found)
    for name, column in zip(wanted, found, strict=True):
        if column is None or (taken[column] > 1 and names[column] != name):
            raise IwaeError(f"{origin} lacks column {name!r} of the training data. {_offer(name, names)}")
    return [column for column in found if column is not None]


def _finder(names: Sequence[str]) -> Callable[[str], int | None]:
    """Finds that very name, or the only one that differs from it in letter case alone."""
    columns = defaultdict(list)
    for column, name in enumerate(names):
        columns[name.casefold()].append(column)

    def position(name: str) -> int | None:
        alike = columns.get(name.casefold(), [])
        found = [column for column in alike if names[column] == name] or alike
        return found[0] if len(found) == 1 else None

    return position


def _recall(wanted: Sequence[str], names: Sequence[str] | None, width: int, request: Request) -> list[int]:
    """Those of the training data's ids, labels and ignored columns that a new source has too."""
    if request.model is None:
        return []
    if request.columns is None and all(map(str.isdecimal, wanted)):
        return [] if width == request.model.features else [int(name) - 1 for name in wanted if int(name) <= width]
    return [column for column in map(_finder(names or ()), map(tidy_name, wanted)) if column is not None]


def _as_list(columns: str | list[str] | None, names: Sequence[str] | None) -> list[str]:
    """In a list of columns, `a,b` is two, unless the table has one of that name."""
    if isinstance(columns, str):
        return [columns]
    return [part.strip() for text in columns or () for part in ([text] if text in (names or ()) else text.split(","))]


def _check_distinct(names: Sequence[str], origin: str) -> None:
    first: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if name and first.setdefault(name, number) != number:
            raise IwaeError(f"{origin} names both column {first[name]} and column {number} {name!r}. Rename one.")


def _offer(wanted: str, names: Sequence[str]) -> str:
    lower = {name.lower(): name for name in names[:1000]}
    close = difflib.get_close_matches(wanted.lower(), lower, n=1)
    return (f"Did you mean {lower[close[0]]!r}? " if close else "") + f"Its columns are {_listed(names)}."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12:,} more" if len(names) > 12 else "")
