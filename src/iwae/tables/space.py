"""A table's rows as vectors: numbers standardised, and classes one-hot. A gap is NaN in all of its places.

A column that spans orders of magnitude stands as its logarithm, so that errors and distances are relative.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from iwae.models.likelihoods import column_moments
from iwae.sheets.columns import CLASSES, Column


class Space:
    def __init__(self, columns: Sequence[Column], moments: Tensor) -> None:
        """`moments` holds each column's mean and standard deviation, on the scale of the vectors."""
        self.moments = moments
        self.is_class = torch.tensor([column.kind in CLASSES for column in columns])
        self.numbers, self.classes = (~self.is_class).nonzero()[:, 0], self.is_class.nonzero()[:, 0]
        self.levels = [len(columns[column].levels) for column in self.classes]
        counts = torch.tensor(self.levels, dtype=torch.long)
        self.owners = torch.cat([self.numbers, self.classes.repeat_interleave(counts)])  # the column of each place
        self.firsts = len(self.numbers) + counts.cumsum(0) - counts  # the place of each class column's first level
        self.codes = torch.arange(len(self.numbers), len(self.owners)) - self.firsts.repeat_interleave(counts)
        # Each column's first place.
        self.starts = torch.cat([torch.arange(len(self.numbers)), self.firsts])[
            torch.cat([self.numbers, self.classes]).argsort()
        ]
        self.log_units = _log_units(columns)[self.numbers]
        self.centre, spread = moments[:, self.numbers]
        self.spread = spread.where(spread > 0, 1.0)

    @classmethod
    def of(cls, columns: Sequence[Column], rows: Tensor) -> "Space":
        units = _log_units(columns)
        return cls(columns, torch.stack(column_moments(rows, lambda x: _in_logs(x, units))).float())

    def vectors(self, x: Tensor) -> Tensor:
        cells = x[:, self.owners[len(self.numbers) :]]
        one_hot = (cells == self.codes).float().masked_fill(cells.isnan(), torch.nan)
        return torch.cat([self.standardised(x[:, self.numbers]).clamp(-1e4, 1e4), one_hot], 1)

    def standardised(self, numbers: Tensor, which: Tensor | slice = slice(None)) -> Tensor:
        """`which` are their places, if they are not all the numeric columns."""
        logs = _in_logs(numbers.cpu(), self.log_units[which])
        return ((logs - self.centre[which]) / self.spread[which]).to(numbers.device)

    def unstandardised(self, numbers: Tensor, which: Tensor | slice = slice(None)) -> Tensor:
        values, units = self.centre[which] + self.spread[which] * numbers, self.log_units[which]
        return values.where(units == 0, (units * values.double().sinh()).float()) if units.any() else values

    def column_vectors(self, position: int, cells: Tensor) -> Tensor:
        """Returns the part of `vectors` that belongs to one column without gaps."""
        places = self.places(position)
        if self.is_class[position]:
            return (cells[:, None] == torch.arange(len(places))).float()
        return self.standardised(cells[:, None], places)

    def places(self, position: int) -> Tensor:
        return (self.owners == position).nonzero()[:, 0]

    def cells(self, vectors: Tensor, standardised: bool = False) -> Tensor:
        """Turns vectors back into columns, with the likeliest level of each class."""
        numbers, chances = vectors.split([len(self.numbers), len(self.codes)], 1)
        x = vectors.new_empty(len(vectors), len(self.is_class))
        x[:, self.numbers] = numbers if standardised else self.unstandardised(numbers)
        for column, part in zip(self.classes, chances.split(self.levels, 1) if self.levels else (), strict=True):
            x[:, column] = part.argmax(1).float()
        return x

    def by_column(self, values: Tensor) -> Tensor:
        """Sums the places of each column."""
        return values.new_zeros(*values.shape[:-1], len(self.is_class)).index_add(-1, self.owners, values)

    def as_chances(self, vectors: Tensor) -> Tensor:
        """Makes each class column's places positive, with a sum of 1."""
        is_number = ~self.is_class[self.owners]
        positive = vectors.clamp(min=1e-3)
        return vectors.where(is_number, positive / self.by_column(positive)[:, self.owners])


def _log_units(columns: Sequence[Column]) -> Tensor:
    return torch.tensor([column.log_unit for column in columns])


def _in_logs(x: Tensor, units: Tensor) -> Tensor:
    """The inverse hyperbolic sine is a logarithm that also takes zero and negative values. A unit of 0 leaves x."""
    return x.where(units == 0, (x.double() / units).asinh().to(x)) if units.any() else x
