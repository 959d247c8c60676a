"""Distances from a table's rows to their nearest neighbours among other rows."""

import torch
from torch import Tensor

from iwae.models.chunking import in_chunks
from iwae.tables.space import Space

DEVIATIONS_IN_A_RANGE = 6
UNSEEN_DISTANCE = 10.0  # of a class that training never saw
COMPARED_ROWS, ROWS_AT_ONCE = 2000, 500
NEARNESS = ("copies_share", "repeats_share_in_training", "nearest_distance", "nearest_distance_in_training")


class Neighbours:
    def __init__(self, space: Space, vectors: Tensor, unit: Tensor | None = None) -> None:
        """`vectors` are those of the rows to search, without gaps. `unit` counts as a length of 1 in each place."""
        self.space, self.unit = space, _deviations(space, vectors) if unit is None else unit
        self.known = torch.cat([(vectors / self.unit).square(), vectors / self.unit], 1).T

    @classmethod
    def by_range(cls, space: Space, vectors: Tensor) -> "Neighbours":
        """Measures numbers by their range, so that a column's long tail does not outweigh all other columns."""
        ranges = (vectors.amax(0) - vectors.amin(0)).double().clamp(min=0.1) / DEVIATIONS_IN_A_RANGE
        return cls(space, vectors, ranges.where(~space.is_class[space.owners], _deviations(space, vectors)))

    def distances(self, x: Tensor, count: int, skip_itself: bool = False) -> Tensor:
        """Returns the distances to the `count` nearest rows, as root mean squares over the cells that are present."""

        def search(part: Tensor) -> Tensor:
            nearest = self.squares(part).topk(min(count + 1, self.known.shape[1]), largest=False).values.clamp(min=0)
            nearest = nearest[:, 1:].where((nearest[:, :1] < 1e-9) & skip_itself, nearest[:, :-1])
            return (nearest / (~part.isnan()).sum(1, keepdim=True).clamp(min=1)).sqrt()

        return in_chunks(search, x, self.known.shape[1])

    def nearness(self, train: Tensor, drawn: Tensor) -> Tensor:
        """The figures that NEARNESS names, where the rows to search are those of `train`."""
        new, real = self.distances(drawn[:COMPARED_ROWS], 1), self.distances(train[:COMPARED_ROWS], 1, skip_itself=True)
        return torch.stack([(new < 1e-4).double().mean(), (real < 1e-4).double().mean(), new.median(), real.median()])

    def squares(self, x: Tensor) -> Tensor:
        """[rows, rows to search]: squared distances over the cells that x has."""
        vectors = self.space.vectors(x).double() / self.unit
        present, own = vectors.isfinite().double(), vectors.nan_to_num(0.0)
        unseen = (x[:, self.space.classes] == torch.tensor(self.space.levels)).sum(1, keepdim=True)
        return torch.cat([present, -2 * own], 1) @ self.known + own.square().sum(1, True) + UNSEEN_DISTANCE**2 * unseen


def _deviations(space: Space, vectors: Tensor) -> Tensor:
    """A change of class counts as much as a change of one standard deviation, and more for a rare class."""
    return vectors.double().std(0, correction=0).clamp(min=0.03) * torch.where(space.is_class[space.owners], 2**0.5, 1)
