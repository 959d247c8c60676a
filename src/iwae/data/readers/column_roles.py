"""Which columns of a table are features, and which are ids, labels or splits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.base.listing import listed
from iwae.base.progress import log
from iwae.data.readers.examples import Examples, Request
from iwae.sheets.names import PANDAS_INDEX, find_column, find_columns, name_finder, tidy_name

ROLES = ("id_column", "label_column", "split_column")
WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Roles:
    features: list[int]
    aside: dict[str, int]  # by the option that names the column


def assign_roles(names: Sequence[str] | None, width: int, request: Request, origin: str) -> Roles:
    def columns(option: str) -> list[int]:
        if (given := getattr(request.options, option)) is not None:
            return [find_column(name, option, names, width, origin) for name in as_list(given, names)]
        return _recall(as_list(request.remembered(option), names), names, width, request)

    aside = {role: column for role in ROLES for column in columns(role)}
    left_out = set(aside.values())
    if names is not None and request.columns is not None:
        features = find_columns(feature_names(names, range(width)) or (), request.columns, origin)
        used, known = left_out | set(features), {column.name for column in request.table or ()}
        if extra := [name for column, name in enumerate(names) if name and column not in used and name not in known]:
            log.info(f"{origin}: left out {listed(extra)}, which the model does not take.")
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
    """Gives the examples their ids, labels or split names.

    Ids are text. Labels are whole numbers if all of them read back unchanged, and text otherwise.
    """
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


def _text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _recall(wanted: Sequence[str], names: Sequence[str] | None, width: int, request: Request) -> list[int]:
    """Those of the training data's ids, labels and ignored columns that a new source has too."""
    if request.model is None:
        return []
    if request.columns is None and all(map(str.isdecimal, wanted)):
        return [] if width == request.model.features else [int(name) - 1 for name in wanted if int(name) <= width]
    return [column for column in map(name_finder(names or ()), map(tidy_name, wanted)) if column is not None]


def as_list(columns: str | list[str] | None, names: Sequence[str] | None) -> list[str]:
    """Returns a list of column names, in which `a,b` is two, unless the table has a column of that name."""
    if isinstance(columns, str):
        return [columns]
    return [part.strip() for text in columns or () for part in ([text] if text in (names or ()) else text.split(","))]
