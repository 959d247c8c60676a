"""Which columns of a table are features, and which are ids, labels or splits."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from iwae.core.errors import IwaeError
from iwae.core.progress import log
from iwae.sources.own import limits
from iwae.sources.own.examples import Examples, Request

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
    options = request.options
    if names is not None:
        names = [names[0] or _index_name(names), *names[1:]]
        _check_distinct(names, origin)
    aside = {
        role: _find(getattr(options, role), role, names, width, origin)
        for role in ROLES
        if getattr(options, role) is not None
    }
    left_out = set(aside.values())
    if names is not None and request.columns is not None:
        return Roles(_match(names, request.columns, left_out, origin), aside)
    left_out |= {_find(name, "ignore_columns", names, width, origin) for name in options.ignore_columns or ()}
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


def _find(wanted: str, option: str, names: Sequence[str] | None, width: int, origin: str) -> int:
    if names is None:
        if wanted.isdecimal() and 1 <= int(wanted) <= width:
            return int(wanted) - 1
        raise IwaeError(f"{option} is {wanted!r}, but {origin} has no header. Give a column number from 1 to {width}.")
    if tidy_name(wanted) in names:
        return names.index(tidy_name(wanted))
    raise IwaeError(f"{option} is {wanted!r}, but {origin} has no such column. {_offer(wanted, names)}")


def _match(names: Sequence[str], wanted: Sequence[str], aside: set[int], origin: str) -> list[int]:
    position = {name or f"column {column + 1}": column for column, name in enumerate(names)}
    for name in wanted:
        if name not in position:
            raise IwaeError(f"{origin} lacks column {name!r} of the training data. {_offer(name, names)}")
    features = [position[name] for name in wanted]
    used = aside | set(features)
    if extra := [name for column, name in enumerate(names) if name and column not in used]:
        log.info(f"{origin}: left out {_listed(extra)}, which the model does not take.")
    return features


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
