"""Rules that are arithmetic: equations such as `total = goods + shipping`, and inequalities such as `start <= end`.

A formula is a tree of tuples, which this module walks. No text is ever run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import numpy as np

from iwae.rules.rows import EMPTY, Rows
from iwae.sheets.columns import Column

Term = tuple[Any, ...]
"""("column", position), ("number", value), or (operator, left, right) with one of + - * / ^"""

Bounds = tuple[np.ndarray, np.ndarray]
DAY = 86400.0  # in a formula, times count in days
FAR, FLOAT_ERROR = 1e30, 1e-13
OPEN_STEPS = 3  # a cell that could move by so many steps and keep the rule is not decided by it
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "^": 3}
OPERATIONS: dict[str, Any] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
# Each operation undone: (result, the other operand) -> the left operand, and the right one.
UNDONE: dict[str, Any] = {
    "+": (np.subtract, np.subtract),
    "-": (np.add, lambda result, left: left - result),
    "*": (np.divide, np.divide),
    "/": (np.multiply, lambda result, left: left / result),
    "^": (lambda result, right: result ** (1 / right), lambda result, left: np.log(result) / np.log(left)),
}


@dataclass(frozen=True)
class Formula:
    """An equation holds to the rounding of its left side or, if it is `loose`, to that of all its columns."""

    left: Term
    relation: Literal["=", "<=", "<"]
    right: Term
    loose: bool = False

    @property
    def positions(self) -> list[int]:
        return positions_in(self.left) + positions_in(self.right)

    @property
    def result(self) -> int | None:
        """The column that is computed from the others, where there is a choice."""
        return self.left[1] if self.relation == "=" and self.left[0] == "column" else None

    def text(self, columns: Sequence[Column]) -> str:
        return f"{_spelt(self.left, columns)} {self.relation} {_spelt(self.right, columns)}"

    def broken(self, rows: Rows) -> np.ndarray:
        """Returns which rows break the rule, whatever their gaps may hold."""

        def cell(position: int) -> Bounds:
            values, column = rows.values[position], rows.columns[position]
            is_rounded = self.loose or position == self.result
            error = np.abs(values) * (rows.blur + FLOAT_ERROR * (self.relation != "<"))
            error += is_rounded * column.resolution / 2
            values = np.where(values == EMPTY, np.nan, values) / unit_of(column)
            gaps, error = np.isnan(rows.values[position]), error / unit_of(column)
            return np.where(gaps, 0.0 if column.low >= 0 else -FAR, values - error), np.where(gaps, FAR, values + error)

        with np.errstate(all="ignore"):
            low, high = _bounds(("-", self.left, self.right), cell)
        return {"=": (low > 0) | (high < 0), "<=": low > 0, "<": low >= 0}[self.relation]

    def decided(self, rows: Rows) -> dict[int, np.ndarray]:
        """Returns, by column, the values that the other cells imply, or NaN.

        A rounded result can leave another column open, as an age in years does a birth date. Then it only bounds it.
        """
        found = {}
        for position in set(self.positions) if self.relation == "=" else ():
            if np.isnan(rows.values[position]).any():
                found[position] = values = self.solved(rows, position)
                beside = values + OPEN_STEPS * rows.columns[position].resolution
                if position != self.result:
                    values[~self.broken(replace(rows, values=rows.values | {position: beside}))] = np.nan
        return found

    def solved(self, rows: Rows, position: int) -> np.ndarray:
        """Returns the values of one column at which both sides are equal, or NaN."""
        if self.positions.count(position) != 1:
            return np.full(len(rows), np.nan)

        def value(term: Term) -> np.ndarray:
            return _bounds(term, lambda own: (rows.values[own] / unit_of(rows.columns[own]),) * 2)[0]

        term: Term = ("-", self.left, self.right)
        result, column = np.zeros(len(rows)), rows.columns[position]
        with np.errstate(all="ignore"):
            while term[0] != "column":
                side = int(position in positions_in(term[2]))
                result, term = UNDONE[term[0]][side](result, value(term[2 - side])), term[1 + side]
            result = column.rounded(result * unit_of(column))
        are_given = np.isfinite([result, *(rows.values[own] for own in self.positions if own != position)]).all(0)
        return np.where(are_given, result, np.nan)


def unit_of(column: Column) -> float:
    return DAY if column.kind == "time" else 1.0


def positions_in(term: Term) -> list[int]:
    if term[0] in OPERATIONS:
        return positions_in(term[1]) + positions_in(term[2])
    return [term[1]] if term[0] == "column" else []


def _bounds(term: Term, cell: Callable[[int], Any]) -> Bounds:
    """Interval arithmetic: the least and the greatest value of a term, given those of its cells."""
    if term[0] not in OPERATIONS:
        return cell(term[1]) if term[0] == "column" else (np.array(term[1]),) * 2
    left, right = _bounds(term[1], cell), _bounds(term[2], cell)
    corners = [OPERATIONS[term[0]](first, second) for first in left for second in right]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if term[0] == "/":
        has_zero = (right[0] <= 0) & (right[1] >= 0)
        return np.where(has_zero, -np.inf, low), np.where(has_zero, np.inf, high)
    return (np.where((left[0] < 0) & (left[1] > 0), np.minimum(low, 0), low) if term[0] == "^" else low), high


def _spelt(term: Term, columns: Sequence[Column], outer: float = 0) -> str:
    if term[0] not in OPERATIONS:
        return columns[term[1]].name if term[0] == "column" else f"{term[1]:.12g}"
    own = PRECEDENCE[term[0]]
    text = f"{_spelt(term[1], columns, own + (term[0] == '^'))} {term[0]} {_spelt(term[2], columns, own + 0.5)}"
    return f"({text})" if own < outer else text
