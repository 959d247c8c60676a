"""A table's values, as rules read and complete them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from iwae.sheets.columns import Column

EMPTY = np.inf
"""A cell that does not apply, such as a non-smoker's cigarettes. A gap is NaN."""


@dataclass
class Rows:
    """The modelled columns in float64: numbers, times in seconds, and classes by the number of their level."""

    values: dict[int, np.ndarray]  # by the column's position
    columns: Sequence[Column]
    # By the name of a column of ids: a number for each row's id, or -1.
    groups: Mapping[str, np.ndarray] = field(default_factory=dict)
    blur: float = 0.0  # the values' relative error, if they have passed through float32

    @classmethod
    def of(
        cls, values: Sequence[np.ndarray], columns: Sequence[Column], groups: Mapping[str, np.ndarray] | None = None
    ) -> "Rows":
        return cls(dict(enumerate(values)), columns, groups or {})

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, rows: np.ndarray) -> "Rows":
        values = {position: own[rows] for position, own in self.values.items()}
        return replace(self, values=values, groups={name: own[rows] for name, own in self.groups.items()})

    def matrix(self, positions: Sequence[int]) -> np.ndarray:
        return np.stack([self.values[position] for position in positions], 1)
