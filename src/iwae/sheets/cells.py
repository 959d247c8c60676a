"""One column of a table: which of its cells are gaps, what the others hold, and how a new one is written.

A cell is a value, a gap, or unknown. An unknown cell, such as `<0.5`, is missing to the model and is never filled.
"""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iwae.base.errors import IwaeError
from iwae.sheets.columns import RARE, Column
from iwae.sheets.cycles import unwrapped
from iwae.sheets.grid import TEXT, Grid, RawCells, as_numpy, spread_out
from iwae.sheets.names import column_name
from iwae.sheets.numbers import SWITCHES, Numbers, parse_numbers, settled_mark, spell_numbers
from iwae.sheets.times import Times, parse_times, spell_times

NEVER_WORDS = frozenset({"?", ".", "..", "...", ":", "#n/a", "<na>"})
GAP_MARKS = NEVER_WORDS | {"", "na", "n/a", "n.a.", "nan", "nat", "null", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
TICKS = frozenset({"x", "✓", "✔", "y", "yes", "true", "1", "checked"})  # one tick box may hold several of these
SPREADSHEET_ERROR = re.compile(r"#(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!|#NAME\?|Err:\d+")
SAMPLE_CELLS = 200


@dataclass
class Conventions:
    """What holds for all the columns of a table."""

    grid: Grid
    rows: np.ndarray  # of the grid
    na_values: Collection[str]
    mark: str = "."  # the decimal mark of a column that does not settle its own
    marks_among_numbers: set[str] = field(default_factory=set)  # the marks for a gap that the table is known to use


class Cells:
    def __init__(self, table: Conventions, position: int, header: str | None) -> None:
        self.table, self.position, self.header = table, position, header
        self.raw: RawCells = table.grid.columns[position].take(table.rows)
        self.name = str(position + 1) if header is None else header or f"column {position + 1}"
        self.own_mark = self.raw.mark or settled_mark(self.raw.text)
        self._times: dict[str | None, Times | None] = {}

    def __len__(self) -> int:
        return len(self.raw.values)

    @property
    def mark(self) -> str:
        return self.own_mark or self.table.mark

    def quote(self, row: int) -> str:
        """A cell and its place, for a message."""
        grid, name = self.table.grid, column_name(self.position + 1, self.header)
        return f"{grid.origin}, {grid.row_name(self.table.rows[row])}, {name}, holds {self.texts([row])[0][:60]!r}"

    def texts(self, rows: Sequence[int] | np.ndarray) -> list[str]:
        return self.raw.values.take(rows).cast(TEXT).fill_null("").to_pylist()

    @cached_property
    def numbers(self) -> Numbers:
        """The cells as numbers, with NaN for one that is no finite number, or is among `na_values`."""
        raw = self.raw
        values, unit = (
            Numbers(as_numpy(raw.values).astype(float)) if raw.is_numeric else parse_numbers(raw.text, self.mark)
        )
        own = [parse_numbers(pa.array(list(self.table.na_values), TEXT), mark).values for mark in ".,"]
        self._is_own_number = np.isin(values, np.concatenate(own))
        values[self._is_own_number | np.isinf(values)] = np.nan
        return Numbers(values, unit)

    @cached_property
    def marks(self) -> dict[str, np.ndarray]:
        """The rows of each usual mark for a gap, by its exact text."""
        rows = np.flatnonzero(np.isnan(self.numbers.values) & ~self.raw.empty & ~self._is_locked)
        text = self.raw.values.take(rows).cast(TEXT)
        found = text.filter(pc.is_in(pc.utf8_lower(text), pa.array(GAP_MARKS, TEXT))).unique()
        return {mark.as_py(): rows[as_numpy(pc.equal(text, mark))] for mark in found}

    @cached_property
    def present(self) -> np.ndarray:
        """The cells that hold something other than a mark for a gap."""
        present = ~self._certain_gaps & ~self.raw.empty
        for rows in self.marks.values():
            present[rows] = False
        return present

    @cached_property
    def sample(self) -> list[str]:
        return self.texts(spread_out(np.flatnonzero(self.present), SAMPLE_CELLS))

    @cached_property
    def is_mostly_numbers(self) -> bool:
        return bool(np.isfinite(self.numbers.values).sum() >= self.present.sum() / 2)

    def gaps(self, column: Column | None = None) -> np.ndarray:
        """Returns which cells are gaps. Among words, a mark such as NA is one only if it is among numbers too."""
        gaps, levels = self._certain_gaps.copy(), column.levels if column else ()
        among_values = self.is_mostly_numbers or (column is not None and column.modelled and not levels)
        for mark, rows in self.marks.items():
            is_certain = mark.lower() in NEVER_WORDS or mark == "NaN" or mark in self.table.marks_among_numbers
            gaps[rows] |= (is_certain or among_values) and mark not in levels
        return gaps

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[str]]:
        """Each row's index into the different cells, and those cells."""
        encoded = self.raw.values.dictionary_encode(null_encoding="encode")
        return as_numpy(encoded.indices), encoded.dictionary.cast(TEXT).fill_null("").to_pylist()

    @cached_property
    def words(self) -> tuple[np.ndarray, list[str]]:
        """As `distinct`, with the spellings of one word joined under the commonest. Gaps and unknown cells get -1."""
        codes, cells = self.distinct
        counts = np.bincount(codes, minlength=len(cells))
        keys = ["" if SPREADSHEET_ERROR.fullmatch(cell) else level_key(cell) for cell in cells]
        spelling = {keys[index]: cells[index] for index in np.argsort(counts, kind="stable") if keys[index]}
        numbers = {key: number for number, key in enumerate(sorted(spelling))}
        return np.array([numbers.get(key, -1) for key in keys])[codes], [spelling[key] for key in numbers]

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each different cell, whatever its letter case, or -1 for a gap."""
        encoded = pc.utf8_lower(self.raw.values.cast(TEXT)).dictionary_encode(null_encoding="encode")
        return np.where(self.present, as_numpy(encoded.indices), -1)

    def times(self, known: str | None = None) -> Times | None:
        """Returns the cells as times, under the format that fits most of them, or None."""
        if known not in self._times:
            codes, cells = self.distinct
            used = np.unique(codes[self.present])
            try:
                found = parse_times([cells[index] for index in used], known)
            except IwaeError as error:
                raise IwaeError(
                    f"{self.table.grid.origin}, {column_name(self.position + 1, self.header)}, {error}"
                ) from None
            seconds = np.full(len(cells), np.nan)
            seconds[used] = found.seconds if found else np.nan
            self._times[known] = self._times[found.form if found else known] = found and Times(
                seconds[codes], found.form
            )
        return self._times[known]

    def read_as(self, column: Column) -> np.ndarray:
        """Numbers, seconds, or the numbers of the column's levels, with NaN for gaps and unknown cells."""
        if column.levels:
            values = self._level_numbers(column)
        elif column.kind == "time":
            found = self.times(column.pattern)
            values = unwrapped(*found, column.cut) if found else np.full(len(self), np.nan)
        else:
            values = self.numbers.values
        return values if self.raw.stale is None else np.where(self.raw.stale, np.nan, values)

    def spell(self, values: np.ndarray, column: Column) -> list[str]:
        """The way back from `read_as`: text that is written as the column's own cells are."""
        if column.levels:
            own = {level_key(word): word for word in self.words[1]}
            return spell(values, column, [own.get(level_key(level), level) for level in column.levels])
        like = self.texts(spread_out(np.flatnonzero(np.isfinite(self.read_as(column))), 10 * SAMPLE_CELLS))
        if not like:
            return (
                [text.replace(".", self.mark) for text in spell(values, column)]
                if column.kind != "time"
                else spell(values, column)
            )
        if column.kind == "time" and (found := self.times(column.pattern)):
            return spell_times(values, found.form, like)
        return spell_numbers(values, column.decimals, like, self.mark)

    def _level_numbers(self, column: Column) -> np.ndarray:
        """A word that training never saw counts as rare, or else gets the number after the last level."""
        numbers = {level_key(level): number for number, level in enumerate(column.levels)}
        new = np.nan if column.kind == "ordinal" else len(column.levels) - bool(column.rare)
        codes, words = self.words
        known = [numbers.get(level_key(word), np.nan if word.lower() in GAP_MARKS else new) for word in words]
        if column.kind == "tickbox":
            known = [1 if word.lower() in TICKS else number for word, number in zip(words, known, strict=True)]
        values = np.array([*known, np.nan])[codes]
        values[self.gaps(column)] = 0 if column.kind == "tickbox" else np.nan
        return values

    @property
    def _is_locked(self) -> np.ndarray:
        return np.zeros(len(self), bool) if self.raw.locked is None else self.raw.locked

    @cached_property
    def _certain_gaps(self) -> np.ndarray:
        """The empty cells, and those that `na_values` names."""
        gaps = self.raw.empty | (np.isnan(self.numbers.values) & self._is_own_number)
        if self.table.na_values and not self.raw.is_numeric:
            own = pa.array([mark.strip().lower() for mark in self.table.na_values], TEXT)
            gaps |= as_numpy(pc.is_in(pc.utf8_lower(self.raw.text), own))
        return gaps & ~self._is_locked


def spell(values: np.ndarray, column: Column, levels: Sequence[str] = ()) -> list[str]:
    """Writes values as the model's training table did. NaN, and the level of rare words, become empty."""
    texts, known = np.full(len(values), "", object), ~np.isnan(values)
    if column.levels:
        words = ["" if level == RARE else level for level in levels or column.levels]
        texts[known] = np.array([*words, "new"], object)[values[known].astype(int)]
    elif column.kind == "time":
        texts[known] = spell_times(values[known], column.pattern, zone=column.zone, decimals=column.decimals)
    else:
        like = column.pattern.format(f"{0:.{column.decimals}f}")
        texts[known] = spell_numbers(values[known], column.decimals, [like], ".")
    return texts.tolist()


def level_key(word: str) -> str:
    """What the spellings of one level have in common. They may differ in case, width or a final full stop."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    if re.fullmatch(r"[-+]?\d{1,15}([.,]\d*)?([eE][-+]?\d\d?)?", word) or word.lower() in SWITCHES:
        return repr(SWITCHES[word.lower()] if word.isalpha() else float(word.replace(",", "."))).removesuffix(".0")
    word = word.removesuffix(".") or word
    return word if len(word) == 1 else word.casefold()  # a and A may well be two classes
