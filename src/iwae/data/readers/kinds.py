"""Giving each column of a table a type, and reading its cells as that type."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.columns import CLASSES, KINDS, LEFT_OUT, Column
from iwae.data.readers.cells import GAPS, loose_value, parse_cell, pattern_of
from iwae.data.readers.sheets import Sheet
from iwae.data.readers.times import parse_times, seconds_of

FEW_VALUES, MOST_LEVELS, FEWEST_IDS = 12, 1000, 20
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uuid))$|[a-z]I[dD]$|^(?i:id)[\W_]")
FIX = "Correct or empty the cell, add it to na_values, or give the column another type in types."


class Cells:
    """One column. Each different cell is looked at once."""

    def __init__(self, sheet: Sheet, column: int, name: str, gaps: Collection[str]) -> None:
        self.sheet, self.column, self.name, self.series = sheet, column, name, sheet.cells[column]
        self.title = f"{sheet.origin}, column {name!r}"
        self.own_gaps, self.mark = {gap.strip().lower() for gap in gaps}, sheet.mark or "."
        self.gap_numbers = [value for gap in gaps if (value := loose_value(gap)) is not None]
        self.written_as: str | None = None  # the pattern that these very cells have, once they are read
        self.is_numeric, self.is_time = self.series.dtype.kind in "biuf", self.series.dtype.kind in "mM"

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index into the different cells, with -1 for a gap, and those cells."""
        try:
            codes, cells = pd.factorize(self.series)
        except TypeError:  # lists and the like
            codes, cells = pd.factorize(self.series.map(str, na_action="ignore"))
        return codes, [cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist()]

    @cached_property
    def parsed(self) -> np.ndarray:
        """Each different cell as a number, with NaN for a gap and -inf for text."""
        values = [self._number(cell) for cell in self.distinct[1]]
        return np.array([-np.inf if value is None else value for value in values], np.float64)

    def is_numbers(self) -> bool:
        """Also when a few cells are spoilt, which is then reported."""
        if self.is_numeric or self.is_time:
            return self.is_numeric
        if sum(loose_value(str(cell)) is None for cell in self.distinct[1][:200]) > 150:
            return False
        counts, text = self._counts(), np.array([loose_value(str(cell)) is None for cell in self.distinct[1]], bool)
        text &= ~np.isnan(self.parsed)
        spoilt, sound, kinds = counts[text].sum(), counts[~text & ~np.isnan(self.parsed)].sum(), (~text).sum()
        if kinds <= FEW_VALUES:  # as in 1, 2, 3+
            return not spoilt or spoilt <= 2 < sound or spoilt < sound <= 2
        return spoilt < sound and (spoilt <= 0.05 * sound or text.sum() <= 3)

    def numbers(self) -> np.ndarray:
        if self.is_numeric:
            values = self.series.to_numpy(np.float64, na_value=np.nan)
        else:
            for index in np.flatnonzero(self.parsed == -np.inf)[:1]:
                if loose_value(str(self.distinct[1][index])) is not None:
                    self._refuse(index, f"but the table's decimal mark is {self.mark!r}. Use one mark, or set decimal.")
                self._refuse(index, f"which is not a number. {FIX}")
            values = self._for_each_row(self.parsed)
        return np.where(np.isin(values, self.gap_numbers), np.nan, values) if self.gap_numbers else values

    def has_units(self) -> bool:
        return not self.is_numeric and any(pattern_of(str(cell)) != "{}" for cell in self.distinct[1])

    def pattern(self) -> str:
        if self.is_numeric:
            return "{}"
        cells = {index: cell for index, cell in enumerate(self.distinct[1]) if np.nan_to_num(self.parsed[index])}
        patterns = {index: pattern_of(cell) if isinstance(cell, str) else "{}" for index, cell in cells.items()}
        units = {re.sub(r"[\s{}]", "", pattern): index for index, pattern in patterns.items()}
        if len(units) > 1 and ("%" in units or len(units) > 1 + ("" in units)):
            first, second, *_ = units.values()
            self._refuse(second, f"but another cell holds {cells[first]!r}. Write them all in one unit.")
        return Counter(patterns.values()).most_common(1)[0][0] if patterns else "{}"

    def times(self, known: str | None = None) -> tuple[np.ndarray, str] | None:
        if self.is_time:
            return seconds_of(self.series), "duration" if self.series.dtype.kind == "m" else "%Y-%m-%d %H:%M:%S"
        present = np.flatnonzero(~np.isnan(self.parsed))
        try:
            found = parse_times([text_of(self.distinct[1][index]) for index in present], known)
        except IwaeError as error:
            raise IwaeError(f"{self.title}, {error}") from None
        if found is None and known and len(present):
            self._refuse(present[0], f"which is not a date or a time. {FIX}")
        if found is None:
            return (np.full(len(self.series), np.nan), known) if known else None
        for index in present[np.isnan(found[0])][:1]:
            self._refuse(index, f"which is not a time of the form {found[1]}. {FIX}")
        seconds = np.full(len(self.parsed), np.nan)
        seconds[present] = found[0]
        return self._for_each_row(seconds), found[1]

    @cached_property
    def words(self) -> list[str | None]:
        """Each different cell as a level, or None for a gap."""
        texts = [text_of(cell) for cell in self.distinct[1]]
        if self.mark != ".":
            texts = [
                text_of(value) if np.isfinite(value) else text for text, value in zip(texts, self.parsed, strict=True)
            ]
        marks = (GAPS - {"none"} - ({"-", "--"} if "+" in texts else set())) | self.own_gaps
        return [None if text.lower() in marks or parse_cell(text, ".") in self.gap_numbers else text for text in texts]

    def levels(self) -> tuple[str, ...]:
        """Spellings that differ only in case, width or a final full stop are one level, under the commonest of them."""
        by_count = sorted(zip(-self._counts(), map(str, self.words), self.words, strict=True), reverse=True)
        spelling = {level_key(word): word for _, _, word in by_count if word is not None}
        return tuple(spelling[key] for key in sorted(spelling))

    def codes(self, levels: tuple[str, ...]) -> np.ndarray:
        """A level that is not among them gets the next number."""
        numbers = {level_key(level): number for number, level in enumerate(levels)}
        return self._for_each_row(
            [np.nan if word is None else numbers.get(level_key(word), len(levels)) for word in self.words]
        )

    def read_as(self, column: Column) -> np.ndarray:
        """In float64, with any origin and earlier time still in it."""
        if column.kind == "time":
            seconds, self.written_as = self.times(column.pattern) or (np.empty(0), None)
            return seconds
        if not column.levels:
            values = self.numbers()
            self.written_as = None if self.is_numeric or np.isnan(values).all() else self.pattern()
            return values
        codes = self.codes(column.levels)
        if (unknown := codes == len(column.levels)).any():
            first = self.distinct[0][unknown.argmax()]
            if column.kind == "ordinal":
                self._refuse(first, f"which is not one of {', '.join(column.levels)}. {FIX}")
            log.warning(
                f"{self._described(first)}, which training never saw. Rows with a new class there ({unknown.sum():,} "
                "in all) score very low. If it is a misspelling, correct it."
            )
        return codes

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, int | float):
            return float(cell)
        return np.nan if str(cell).lower() in self.own_gaps else parse_cell(str(cell), self.mark)

    def _counts(self) -> np.ndarray:
        codes, cells = self.distinct
        return np.bincount(codes[codes >= 0], minlength=len(cells))

    def _for_each_row(self, values: Any) -> np.ndarray:
        return np.append(np.asarray(values, np.float64), np.nan)[self.distinct[0]]

    def _described(self, index: int) -> str:
        place = self.sheet.place(int((self.distinct[0] == index).argmax()), self.column)
        return f"{place}, holds {str(self.distinct[1][index])[:60]!r}"

    def _refuse(self, index: int, reason: str) -> None:
        raise IwaeError(f"{self._described(index)}, {reason}")


def infer_column(cells: Cells, given: str | list[str] | None) -> tuple[Column, np.ndarray | None]:
    """`given` is a type's name, a time's format, or an ordinal's levels in order. Also returns `Cells.read_as`."""
    column, dtype = Column(cells.name, "category", cells.column + 1), cells.series.dtype
    if given is None and isinstance(dtype, pd.CategoricalDtype):
        given = list(map(text_of, dtype.categories)) if dtype.ordered else "category"
    if isinstance(given, list):
        column = replace(column, kind="ordinal", levels=tuple(given))
        return _measured(column, values := cells.read_as(column)), values
    if given in LEFT_OUT:
        return replace(column, kind=str(given), levels=cells.levels()[:1] if given == "constant" else ()), None
    form = given if given and given not in KINDS else None
    if given not in CLASSES:
        if not form and given != "time" and (given or cells.is_numbers()):
            return _numeric(cells, replace(column, pattern=cells.pattern()), given)
        if found := cells.times(form or ("%Y-%m-%d" if given else None)):
            return _measured(replace(column, kind="time", pattern=found[1]), found[0]), found[0]
    return _classes(cells, column, given)


def plain_column(name: str, number: int, values: np.ndarray) -> Column:
    """For a model that takes every column as a number."""
    return _measured(Column(name, "real" if (values < 0).any() else "positive", number), values, origin=False)


def _numeric(cells: Cells, column: Column, given: str | None) -> tuple[Column, np.ndarray | None]:
    values = cells.numbers()
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    whole = bool((distinct == distinct.round()).all())
    codes_as_text = cells.sheet.frame is not None and not cells.is_numeric and column.pattern == "{}"
    if (
        given is None
        and (len(distinct) <= 2 or (codes_as_text and whole and len(distinct) <= FEW_VALUES))
        and column.pattern == "{}"
    ):
        return _classes(cells, column, None)
    if not len(distinct):
        return replace(column, kind="constant"), None
    unique = whole and len(distinct) == len(values) >= FEWEST_IDS
    if given is None and unique and (ID_NAME.search(column.name) or distinct[-1] - distinct[0] == len(values) - 1):
        return replace(column, kind="id"), None
    if given in ("count", "positive") and (distinct[0] < 0 or (given == "count" and not whole)):
        raise IwaeError(f"{cells.title}, is no {given}: some values are negative or not whole.")
    few = len(distinct) <= min(FEW_VALUES, len(present) / 3)
    kind = given or ("ordinal" if few else "real" if distinct[0] < 0 else "count" if whole else "positive")
    return _measured(replace(column, kind=kind), values), values


def _classes(cells: Cells, column: Column, given: str | None) -> tuple[Column, np.ndarray | None]:
    levels, present = cells.levels(), int(cells.series.notna().sum())
    if len(levels) <= 1:
        return replace(column, kind="constant", levels=levels), None
    if given is None and (
        len(levels) > MOST_LEVELS or len(levels) > max(present / 2, FEWEST_IDS - 1) or len(levels) == present > 5
    ):
        return replace(column, kind="id" if len(levels) == len(cells.series) and " " not in levels[0] else "text"), None
    if len(levels) > (2 if given == "binary" else MOST_LEVELS):
        limit = "two" if given == "binary" else f"the limit of {MOST_LEVELS:,}"
        raise IwaeError(f"{cells.title}, has {len(levels):,} values, more than {limit}. Give it another type.")
    return replace(column, kind="binary" if len(levels) == 2 else "category", levels=levels), cells.codes(levels)


def _measured(column: Column, values: np.ndarray, origin: bool = True) -> Column:
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return replace(column, low=float(distinct.sum()), high=float(distinct.sum()))
    low, high, some = float(distinct[0]), float(distinct[-1]), distinct[:: len(distinct) // 5000 + 1]
    spread = float(np.subtract(*np.quantile(some, [0.75, 0.25])))
    finest = 10.0 ** np.floor(np.log10(spread) - 5)
    steps = (86400, 3600, 60, 1) if column.kind == "time" else [10.0**-decimals for decimals in range(13)]
    # The tolerance lets through values that have been float32.
    slack = np.abs(some) * 2.0**-23
    fitting = (
        s for s in steps if s > finest and (np.abs(np.round(some / s) * s - some) <= slack.clip(max=s / 100)).all()
    )
    step = next(fitting, 1.0 if column.kind in ("count", "time") else finest)
    far = origin and (column.kind == "time" or low > 1000 * (high - low))  # float32 would lose the variation
    grid = tuple(distinct.tolist()) if column.kind == "ordinal" and len(distinct) <= MOST_LEVELS else ()
    return replace(column, origin=low * far, step=float(step), low=low, high=high, grid=grid)


def level_key(word: str) -> str:
    if len(word) > 1 and (number := parse_cell(word, ".")) is not None and number == number:
        return text_of(number)
    word = " ".join(unicodedata.normalize("NFKC", word).split()).removesuffix(".") or word
    return word if len(word) == 1 else word.casefold()  # a and A may well be two classes


def text_of(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)
