"""Rules by which one column decides another: a code its product, a "no" a blank, or a person their birth year."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from iwae.rules.rows import EMPTY, Rows
from iwae.sheets.cells import spell
from iwae.sheets.columns import Column

OPEN_END = 1e300  # of a range of keys; JSON has no infinity


@dataclass(frozen=True)
class Lookup:
    """Each case is (lowest key, highest key, the column's value), with None for a cell that does not apply.

    The cases are sorted, and do not overlap. It is `whole` if they cover every key that is common enough to store.
    """

    key: int
    column: int
    cases: tuple[tuple[float, float, float | None], ...]
    whole: bool = False

    @property
    def positions(self) -> list[int]:
        return [self.key, self.column]

    @property
    def result(self) -> int:
        return self.column

    def text(self, columns: Sequence[Column]) -> str:
        key, column, value = columns[self.key], columns[self.column], self.cases[0][2]
        if self.whole:
            return f"{key.name} decides {column.name}"
        low, high, _ = self.cases[0]
        if low == high:
            condition = "= " + " or ".join(_spelt(own, key) for own, _, _ in self.cases)
        else:
            condition = f"<= {_spelt(high, key)}" if low == -OPEN_END else f">= {_spelt(low, key)}"
        return (
            f"{column.name} {'is empty' if value is None else '= ' + _spelt(value, column)} if {key.name} {condition}"
        )

    def broken(self, rows: Rows) -> np.ndarray:
        wanted, held = self.decided(rows)[self.column], rows.values[self.column]
        with np.errstate(invalid="ignore"):
            return np.isfinite(held) & (np.abs(held - wanted) > _error(rows, self.column))

    def decided(self, rows: Rows) -> dict[int, np.ndarray]:
        lows, highs, values = np.array(self.cases, float).T
        keys, error = rows.values[self.key], _error(rows, self.key)
        case = (np.searchsorted(lows, keys + error, "right") - 1).clip(min=0)
        applies = (lows[case] - error <= keys) & (keys <= highs[case] + error)
        return {self.column: np.where(applies, np.where(np.isnan(values), EMPTY, values)[case], np.nan)}


@dataclass(frozen=True)
class SameWithin:
    """All rows with one id have one value. Nothing is stored: the values come from the table at hand."""

    group: str  # the name of the column of ids
    column: int

    @property
    def positions(self) -> list[int]:
        return [self.column]

    @property
    def result(self) -> None:
        return None

    def text(self, columns: Sequence[Column]) -> str:
        return f"{self.group} decides {columns[self.column].name}"

    def broken(self, rows: Rows) -> np.ndarray:
        held = rows.values[self.column]
        return np.isfinite(held) & (np.nan_to_num(held - self.decided(rows)[self.column]) != 0)

    def decided(self, rows: Rows) -> dict[int, np.ndarray]:
        if (groups := rows.groups.get(self.group)) is None:
            return {self.column: np.full(len(rows), np.nan)}
        medians = group_medians(groups, rows.values[self.column])
        return {self.column: np.append(medians, np.nan)[groups]}


def leaves_empty(rule: object) -> TypeGuard[Lookup]:
    """Whether a rule says where a column does not apply."""
    return isinstance(rule, Lookup) and rule.cases[0][2] is None


def group_medians(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns each group's lower median, or NaN. Where most of its rows agree, that is their value."""
    sizes = np.bincount(groups + 1, minlength=1)
    counts = np.bincount(groups + 1, np.isfinite(values), len(sizes)).astype(int)
    middles = (sizes.cumsum() - sizes + (counts - 1) // 2)[counts > 0]
    medians = np.full(len(sizes), np.nan)
    medians[counts > 0] = values[np.lexsort((values, groups))[middles]]
    return medians[1:]


def _error(rows: Rows, position: int) -> float:
    column = rows.columns[position]
    return column.resolution / 4 + rows.blur * max(abs(column.low), abs(column.high))


def _spelt(value: float, column: Column) -> str:
    is_number = not column.levels and column.kind != "time"
    return f"{value:.12g}" if is_number else spell(np.array([value]), column)[0] or "empty"
