"""Filling a gap with a word that is too rare to be stored in a model. It comes from a similar row of the table."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from iwae.sheets.cells import Cells
from iwae.sheets.grid import spread_out
from iwae.tables.neighbours import ROWS_AT_ONCE, Neighbours
from iwae.tables.space import Space

MOST_HOLDERS = 5000
OTHER_KEY = 100.0  # the squared distance to a row with another person, or another rare word elsewhere


class RareWords:
    def __init__(self, cells: Cells, holders: np.ndarray, x: Tensor, space: Space, keys: Sequence[np.ndarray]) -> None:
        """`holders` are the rows with a rare word. `keys` number what the model cannot see in a row, or are -1."""
        self.cells, self.x, self.keys, self.holders = cells, x, keys, spread_out(holders, MOST_HOLDERS)
        self.neighbours = Neighbours(space, space.vectors(x[self.holders]).nan_to_num(0.0))

    def words_for(self, rows: np.ndarray) -> list[str]:
        return self.cells.texts(self._nearest(rows))

    def accuracy(self) -> float:
        """How often the holders' own words would be found in this way, by Laplace's rule."""
        rows, words = spread_out(self.holders, ROWS_AT_ONCE), self.cells.words[0]
        right = (words[nearest := self._nearest(rows)] == words[rows]) & (nearest != rows)
        return (right.sum() + 1) / (len(rows) + 2)

    def _nearest(self, rows: np.ndarray) -> np.ndarray:
        found = []
        for part in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1):
            squares = self.neighbours.squares(self.x[part]).numpy()
            for key in self.keys:
                squares += OTHER_KEY * ((key[part, None] != key[self.holders]) | (key[self.holders] < 0))
            found.append(np.where(part[:, None] == self.holders, np.inf, squares).argmin(1))
        return self.holders[np.concatenate(found)]
