"""What a model knows about each column of its table: the type, and a summary of the values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from iwae.base.listing import first_few

NUMBERS = ("real", "positive", "count", "ordinal", "time")
CLASSES = ("binary", "category", "tickbox")
LEFT_OUT = ("id", "personal", "text", "constant")
KINDS = (*NUMBERS, *CLASSES, *LEFT_OUT)
FEWEST_HOLDERS = 5  # rows, for a word to be stored in a model
RARE = "(rare)"  # the level that stands for all words that are too rare to store
MOST_LISTED = 60


@dataclass(frozen=True)
class Column:
    """A model sees a level as its number from 0, a time in seconds, and any number less `origin`."""

    name: str
    kind: str
    number: int  # in the source, from 1
    levels: tuple[str, ...] = ()  # of classes, of an ordinal given as words, or a constant's one value
    origin: float = 0.0
    step: float = 1.0  # the resolution at which values were recorded
    low: float = 0.0
    high: float = 0.0
    grid: tuple[float, ...] = ()  # the only values that an ordinal takes
    pattern: str = "{}"  # how a cell is written, such as "${}" or "%Y-%m-%d"
    after: int | None = None  # an earlier time among the modelled columns, from which this one is measured
    rare: int = 0  # how many different words the last level, RARE, stands for
    bin_width: float = 0.0  # if set, the model sees values rounded to this, because exact ones would identify people
    zone: str = ""  # what follows a time, such as "+01:00"
    cut: float | None = None  # later times of day belong to the day before, and two-digit years to the century before

    # The rest does not change what a model sees, so columns that differ only in it are equal.
    exact_step: float = field(
        default=0.0, compare=False
    )  # the true resolution, if `step` is coarser for float32's sake
    recurring: tuple[float, ...] = field(default=(), compare=False)  # with an exact step: the commonest values
    log_unit: float = field(default=0.0, compare=False)  # if values span orders of magnitude: the size of the least
    shares: tuple[float, ...] = field(default=(), compare=False)  # of the levels
    gap_share: float | None = field(default=None, compare=False)

    @property
    def modelled(self) -> bool:
        return self.kind not in LEFT_OUT

    @property
    def resolution(self) -> float:
        return self.exact_step or self.step

    @property
    def decimals(self) -> int:
        return max(0, -math.floor(math.log10(self.resolution) + 1e-9))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Rounds values to the resolution at which the column was recorded."""
        return (np.round(values / self.resolution) * self.resolution).round(self.decimals) + 0.0

    def nearest_valid(self, values: np.ndarray) -> np.ndarray:
        """Returns the nearest values that the column could hold. NaN stays."""
        if self.grid:
            return _nearest(self.grid, values)
        if self.kind != "real":
            low = self.low - self.bin_width / 2
            high = None if self.kind in ("positive", "count") else self.high + self.bin_width / 2
            values = values.clip(low if self.kind == "time" or self.low < 0 else max(low, 0), high)
        if self.recurring:
            usual = _nearest(self.recurring, values)
            values = np.where(np.abs(values - usual) <= self.step + 2.0**-21 * np.abs(usual), usual, values)
        if self.log_unit and self.step < 1e-2 * self.log_unit:  # no more digits than float32 has
            unit = 10.0 ** (np.floor(np.log10(np.abs(values) + self.step)) - 6)
            values = np.where(np.isin(values, self.recurring), values, np.round(values / unit) * unit)
        return self.rounded(values)


def _nearest(choices: Sequence[float], values: np.ndarray) -> np.ndarray:
    grid = np.array(choices)
    return np.where(np.isnan(values), np.nan, grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)])


def describe(columns: Sequence[Column]) -> str:
    """A line for each column, with its name, type and range."""
    width = min(max(len(column.name) for column in columns), 30)
    lines = [f"{column.name:{width}}  {column.kind:8}  {_detail(column, columns)}".rstrip() for column in columns]
    return "\n".join(f"  {line}" for line in first_few(lines, MOST_LISTED))


def _detail(column: Column, columns: Sequence[Column]) -> str:
    if not column.modelled:
        return "left out of the model"
    if column.kind == "tickbox":
        return f"{column.levels[-1]} or empty"
    if column.levels:
        return ", ".join(first_few(column.levels, 5))
    if column.after is not None:
        return f"{column.pattern}, after {[other for other in columns if other.modelled][column.after].name}"
    return column.pattern if column.kind == "time" else f"{column.low:.8g} to {column.high:.8g}"
