"""How odd a row is: how much its cells surprise the model, and how far it lies from the nearest training rows.

Both are measured against training rows that have as many cells, so gaps make a row neither odder nor more usual.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from iwae.base import streams
from iwae.tables import inference
from iwae.tables.filling import Filler

MOST_PASSES, NEAREST, REFERENCE_ROWS = 16, 3, 800
SAMPLES = 8  # for a model that does not guess
UNSEEN_DISTANCE = 10.0  # of a class that training never saw
BANDWIDTH = 0.06  # in the share of cells that are present


class Oddness(NamedTuple):
    scores: Tensor  # standard deviations above a usual row, flattened towards 0 for rows that are not odd
    excess: Tensor  # [rows, columns]: each cell's surprise in nats, beyond what is usual in its column
    expected: Tensor  # each cell's expectation, given the rest of its row


class Scorer:
    def __init__(self, filler: Filler) -> None:
        self.model, self.space, rows = filler.model, filler.space, filler.state["rows"]
        filled = filler.state["filled"].double()
        # A change of class counts as much as a change of one standard deviation, and more for a rare class.
        self.unit = filled.std(0, correction=0).clamp(min=0.03) * torch.where(
            self.space.is_class[self.space.owners], 2**0.5, 1
        )
        self.known = filled / self.unit
        whole = rows[torch.arange(REFERENCE_ROWS) % len(rows)]
        generator = streams.generator(0)
        thinned = whole.masked_fill(
            torch.rand(whole.shape, generator=generator) < torch.rand(len(whole), 1, generator=generator), torch.nan
        )
        reference = torch.cat([whole, thinned])
        surprise = self._surprises(reference)[0]
        self.usual_surprise = surprise[:REFERENCE_ROWS].nanmean(0).nan_to_num(0.0)
        counts, parts = (~reference.isnan()).sum(1), self._parts(reference, surprise - self.usual_surprise)
        self.part_moments = _moments_by_count(parts, counts, rows.shape[1])
        self.sum_moments = _moments_by_count(
            _standardised(parts, self.part_moments, counts).sum(1, keepdim=True), counts, rows.shape[1]
        )

    def score(self, x: Tensor) -> Oddness:
        surprise, expected = self._surprises(x, "Scoring")
        counts, excess = (~x.isnan()).sum(1), surprise - self.usual_surprise
        total = _standardised(self._parts(x, excess), self.part_moments, counts).sum(1, keepdim=True)
        return Oddness(
            F.softplus(_standardised(total, self.sum_moments, counts)[:, 0].where(counts > 0, 0)).float(),
            excess,
            expected,
        )

    def nearest_distances(self, x: Tensor, count: int, skip_itself: bool = True) -> Tensor:
        """Root mean squares over the cells that are present. A row that is itself a training row is passed over."""

        def distances(part: Tensor) -> Tensor:
            vectors = self.space.vectors(part).double() / self.unit
            present, own = vectors.isfinite().double(), vectors.nan_to_num(0.0)
            squares = torch.cat([present, -2 * own], 1) @ known + own.square().sum(1, keepdim=True)
            unseen = part[:, self.space.classes] == torch.tensor(self.space.levels)
            squares += UNSEEN_DISTANCE**2 * unseen.sum(1, keepdim=True)
            nearest = squares.topk(min(count + 1, len(self.known)), largest=False).values.clamp(min=0)
            nearest = nearest[:, 1:].where((nearest[:, :1] < 1e-9) & skip_itself, nearest[:, :-1])
            return (nearest / (~part.isnan()).sum(1, keepdim=True).clamp(min=1)).sqrt()

        known = torch.cat([self.known.square(), self.known], 1).T
        return torch.cat([distances(part) for part in x.split(500)])

    def _parts(self, x: Tensor, excess: Tensor) -> Tensor:
        surprise = excess.relu().square().nanmean(1).nan_to_num(0.0, posinf=1e30).double().sqrt()
        return (torch.stack([surprise, self.nearest_distances(x, NEAREST).mean(1)], 1) + 0.03).log()

    def _surprises(self, x: Tensor, title: str = "") -> tuple[Tensor, ...]:
        """-log p(cell | the rest of its row), and the expected cell. In a wide table a pass hides several columns."""
        passes = min(x.shape[1], MOST_PASSES)
        hidden = torch.arange(x.shape[1]) % passes == torch.arange(passes)[:, None]

        def each_cell(part: Tensor) -> Tensor:
            copies, masks = part.repeat_interleave(passes, 0), hidden.repeat(len(part), 1)
            found = torch.stack(inference.predict_hidden(self.model, self.space, copies, masks, SAMPLES), 1)
            return found.where(masks.unsqueeze(1), 0).unflatten(0, (len(part), passes)).sum(1)

        log_probs, expected = inference.in_chunks(
            each_cell, x, passes * inference.cost(self.model, SAMPLES), title
        ).unbind(1)
        return (-log_probs).masked_fill(x.isnan(), torch.nan), expected


def _moments_by_count(values: Tensor, counts: Tensor, columns: int) -> tuple[Tensor, Tensor]:
    """For each number of cells from 0 up: the mean and the standard deviation of rows that have about as many."""
    apart = (torch.arange(columns + 1)[:, None] - counts).double() / columns
    weights = (-0.5 * (apart / BANDWIDTH).square()).masked_fill(counts == 0, -1e9).softmax(1)
    mean = weights @ values
    return mean, (weights @ values.square() - mean.square()).clamp(min=1e-4).sqrt()


def _standardised(values: Tensor, moments: tuple[Tensor, Tensor], counts: Tensor) -> Tensor:
    return (values - moments[0][counts]) / moments[1][counts]
