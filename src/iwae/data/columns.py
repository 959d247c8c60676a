"""The typed columns of a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

NUMBERS = ("real", "positive", "count", "ordinal", "time")
CLASSES = ("binary", "category")
LEFT_OUT = ("id", "text", "constant")
KINDS = (*NUMBERS, *CLASSES, *LEFT_OUT)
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

    @property
    def modelled(self) -> bool:
        return self.kind not in LEFT_OUT

    @property
    def decimals(self) -> int:
        return max(0, -math.floor(math.log10(self.step) + 1e-9))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        return cls(**with_tuples(stored))


def with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in stored.items()}


def for_model(values: Sequence[np.ndarray], columns: Sequence[Column]) -> list[np.ndarray]:
    """From the modelled columns' own values."""
    return [
        own - (column.origin if column.after is None else values[column.after])
        if column.origin or column.after is not None
        else own
        for own, column in zip(values, columns, strict=True)
    ]


def describe(columns: Sequence[Column]) -> str:
    width = min(max(len(column.name) for column in columns), 30)
    lines = [
        f"  {column.name:{width}}  {column.kind:8}  {_detail(column, columns)}".rstrip()
        for column in columns[:MOST_LISTED]
    ]
    return "\n".join(lines + [f"  and {len(columns) - MOST_LISTED:,} more"] * (len(columns) > MOST_LISTED))


def _detail(column: Column, columns: Sequence[Column]) -> str:
    if not column.modelled:
        return "left out of the model"
    if column.levels:
        return ", ".join(column.levels[:5]) + f" and {len(column.levels) - 5:,} more" * (len(column.levels) > 5)
    if column.after is not None:
        return f"{column.pattern}, after {[other for other in columns if other.modelled][column.after].name}"
    return column.pattern if column.kind == "time" else f"{column.low:.8g} to {column.high:.8g}"
