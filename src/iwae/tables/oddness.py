"""How odd a row is: how much its cells surprise the model, and how far it lies from rows that the model draws.

Both are measured against training rows that have as many cells, so gaps make a row neither odder nor more usual.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from iwae.base import streams
from iwae.tables import inference
from iwae.tables.filling import Filler
from iwae.tables.neighbours import Neighbours

MOST_PASSES, NEAREST, REFERENCE_ROWS = 16, 3, 800
SAMPLES = 8  # for a model that does not guess
BANDWIDTH = 0.06  # in the share of cells that are present


class Oddness(NamedTuple):
    scores: Tensor  # standard deviations above a usual row, flattened towards 0 for rows that are not odd
    excess: Tensor  # [rows, columns]: each cell's surprise in nats, beyond what is usual in its column
    expected: Tensor  # each cell's expectation, given the rest of its row


class Scorer:
    """Scores outliers. Its neighbours are drawn by the model, so a score does not depend on the other rows."""

    def __init__(self, filler: Filler, train: Tensor | None) -> None:
        """What is usual comes from the filler's state, or is measured on `train` and added to that state."""
        self.model, self.space, self.state = filler.model, filler.space, filler.state
        known = self.state["filled"] if "rows" in self.state else self.space.vectors(filler.typical_rows)
        self.neighbours = Neighbours(self.space, known)
        if "score/surprise" not in self.state:
            self._measure(self.state.get("rows", filler.typical_rows if train is None else train))

    def score(self, x: Tensor) -> Oddness:
        surprise, expected = self._surprises(x, "Scoring")
        counts, excess = (~x.isnan()).sum(1), surprise - self.state["score/surprise"]
        total = _standardised(self._parts(x, excess), self.state["score/parts"], counts).sum(1, keepdim=True)
        scores = _standardised(total, self.state["score/total"], counts)[:, 0].where(counts > 0, 0)
        return Oddness(F.softplus(scores).float(), excess, expected)

    def _measure(self, rows: Tensor) -> None:
        """The usual surprise in each column, and the usual score for each number of cells that a row has."""
        whole, generator = rows[torch.arange(REFERENCE_ROWS) % len(rows)], streams.generator(0)
        is_hidden = torch.rand(whole.shape, generator=generator) < torch.rand(len(whole), 1, generator=generator)
        reference = torch.cat([whole, whole.masked_fill(is_hidden, torch.nan)])
        surprise, counts = self._surprises(reference)[0], (~reference.isnan()).sum(1)
        usual = surprise[:REFERENCE_ROWS].nanmean(0).nan_to_num(0.0)
        parts = self._parts(reference, surprise - usual)
        of_parts = _moments_by_count(parts, counts, rows.shape[1])
        of_total = _moments_by_count(_standardised(parts, of_parts, counts).sum(1, keepdim=True), counts, rows.shape[1])
        self.state |= {"score/surprise": usual, "score/parts": of_parts, "score/total": of_total}

    def _parts(self, x: Tensor, excess: Tensor) -> Tensor:
        surprise = excess.relu().square().nanmean(1).nan_to_num(0.0, posinf=1e30).double().sqrt()
        distances = self.neighbours.distances(x, NEAREST, skip_itself="rows" in self.state)
        return (torch.stack([surprise, distances.mean(1)], 1) + 0.03).log()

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


def _moments_by_count(values: Tensor, counts: Tensor, columns: int) -> Tensor:
    """For each number of cells from 0 up: the mean and the standard deviation of rows that have about as many."""
    apart = (torch.arange(columns + 1)[:, None] - counts).double() / columns
    weights = (-0.5 * (apart / BANDWIDTH).square()).masked_fill(counts == 0, -1e9).softmax(1)
    mean = weights @ values
    return torch.stack([mean, (weights @ values.square() - mean.square()).clamp(min=1e-4).sqrt()])


def _standardised(values: Tensor, moments: Tensor, counts: Tensor) -> Tensor:
    return (values - moments[0][counts]) / moments[1][counts]
