"""How odd a row is: the largest, softly, of three measures.

They are how much its cells surprise the model, how far it lies from the nearest rows that the model draws, and how far
from the most typical of those. The last finds a cluster of wrong rows, which the model has learnt. Each is compared
with training rows that have as many cells, so gaps make a row neither odder nor more usual. A gross error in
one number sets a floor under the score.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.tensorfile import section
from iwae.models.chunking import in_chunks
from iwae.tables import inference
from iwae.tables.filling import Filler
from iwae.tables.gross_errors import GROSS, error_sizes, fit_gross_errors, gross_scores
from iwae.tables.neighbours import Neighbours

MOST_PASSES, REFERENCE_ROWS = 16, 800
NEAREST, WIDE_SHARE, CORE_SHARE = 3, 0.012, 0.85
WEIGHTS = (0.6, 1.0, 1.0, 1.5)  # of the three measures, and of the first two together
SOFTNESS = 1.35  # their maximum is blurred over so many standard deviations
SAMPLES = 8  # for a model that does not guess
BANDWIDTH = 0.06  # in the share of cells that are present
MOST_DEPARTURES = 2


class Oddness(NamedTuple):
    scores: Tensor  # standard deviations above a usual row
    excess: Tensor  # [rows, columns]: each cell's surprise in nats, beyond what is usual in its column
    expected: Tensor  # a usual value for each cell, given the rest of its row


class Scorer:
    """Scores outliers. Its neighbours are drawn by the model, so a score does not depend on the other rows."""

    def __init__(self, filler: Filler, train: Tensor | None) -> None:
        """What is usual comes from the filler's state, or is measured on `train` and added to that state."""
        self.model, self.space, self.state = filler.model, filler.space, filler.state
        drawn = filler.drawn_rows
        self.neighbours = Neighbours.by_range(self.space, vectors := self.space.vectors(drawn))
        some = Neighbours(self.space, vectors[: len(drawn) // 5 + 1], self.neighbours.unit)
        spread = some.distances(drawn, len(drawn) // 100 + 1)[:, -1]
        self.core_rows = drawn[is_core := spread <= spread.quantile(CORE_SHARE)]
        self.core = Neighbours(self.space, vectors[is_core], self.neighbours.unit)
        if "oddness/surprise" not in self.state:
            self._measure(self.state.get("rows", drawn if train is None else train))

    def score(self, x: Tensor) -> Oddness:
        surprise, expected = self._surprises(x, "Scoring")
        counts, excess = (~x.isnan()).sum(1), surprise - self.state["oddness/surprise"]
        total = _soft_maximum(_standardised(self._measures(x, excess), self.state["oddness/measures"], counts))
        scores = _standardised(total, self.state["oddness/total"], counts)[:, 0].where(counts > 0, 0)
        if len(numbers := self.space.numbers):
            gross = section(self.state, "oddness/gross/")
            sizes = in_chunks(lambda part: error_sizes(gross, part), x[:, numbers], len(numbers))
            largest, cells = sizes.max(1)
            scores, rows = scores.maximum(gross_scores(largest)), (largest > GROSS).nonzero()[:, 0]
            excess[rows, numbers[cells[rows]]] = torch.inf
        return Oddness(scores.float(), excess, expected)

    def departures(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns which cells set each row apart from the typical rows nearest to it, and usual values for those.

        It names the cells of an error that the model has learnt, and that therefore does not surprise it.
        """
        nearest = self.core.squares(x).topk(int(WIDE_SHARE * len(self.core_rows)) + 1, largest=False).indices
        around = self.space.vectors(self.core_rows)[nearest].mean(1)
        squares = self.space.by_column(((self.space.vectors(x) - around) / self.core.unit).square().nan_to_num(0.0))
        largest = squares.topk(min(MOST_DEPARTURES, x.shape[1])).values
        named = (squares >= largest[:, -1:]) & (squares > 0.2 * squares.sum(1, keepdim=True)) & (squares > 1)
        return named, inference.predict_hidden(self.model, self.space, x, named, SAMPLES)[1]

    def _measure(self, rows: Tensor) -> None:
        """The usual surprise in each column, and the usual score for each number of cells that a row has."""
        whole, generator = rows[torch.arange(REFERENCE_ROWS) % len(rows)], streams.generator(0)
        is_hidden = torch.rand(whole.shape, generator=generator) < torch.rand(len(whole), 1, generator=generator)
        reference = torch.cat([whole, whole.masked_fill(is_hidden, torch.nan)])
        surprise, counts = self._surprises(reference)[0], (~reference.isnan()).sum(1)
        usual = surprise[:REFERENCE_ROWS].nanmean(0).nan_to_num(0.0)
        measures = self._measures(reference, surprise - usual)
        of_measures = _moments_by_count(measures, counts, rows.shape[1], 0.25, 0.75)
        total = _soft_maximum(_standardised(measures, of_measures, counts))
        of_total = _moments_by_count(total, counts, rows.shape[1], 0.5, 0.9)  # only its upper side matters
        self.state |= {"oddness/surprise": usual, "oddness/measures": of_measures, "oddness/total": of_total}
        if len(self.space.numbers):
            gross = fit_gross_errors(rows[:, self.space.numbers])
            self.state |= {f"oddness/gross/{name}": value for name, value in gross.items()}

    def _measures(self, x: Tensor, excess: Tensor) -> Tensor:
        surprise = excess.relu().square().nanmean(1).nan_to_num(0.0, posinf=1e30).double().sqrt()
        near = self.neighbours.distances(x, NEAREST).mean(1)
        wide = self.core.distances(x, int(WIDE_SHARE * len(self.core_rows)) + 1)[:, -1]
        return (torch.stack([surprise, near, wide], 1) + 0.03).log()

    def _surprises(self, x: Tensor, title: str = "") -> tuple[Tensor, ...]:
        """-log p(cell | the rest of its row), and the expected cell. In a wide table a pass hides several columns."""
        passes = min(x.shape[1], MOST_PASSES)
        hidden = torch.arange(x.shape[1]) % passes == torch.arange(passes)[:, None]

        def each_cell(part: Tensor) -> Tensor:
            copies, masks = part.repeat_interleave(passes, 0), hidden.repeat(len(part), 1)
            found = torch.stack(inference.predict_hidden(self.model, self.space, copies, masks, SAMPLES), 1)
            return found.where(masks.unsqueeze(1), 0).unflatten(0, (len(part), passes)).sum(1)

        cost = passes * inference.cost(self.model, SAMPLES)
        log_probs, expected = inference.in_chunks(each_cell, x, cost, title).unbind(1)
        return (-log_probs).masked_fill(x.isnan(), torch.nan), expected


def _soft_maximum(measures: Tensor) -> Tensor:
    measures = torch.cat([measures, measures[:, :2].sum(1, keepdim=True) / 2**0.5], 1)
    return SOFTNESS * (measures / SOFTNESS + torch.tensor(WEIGHTS).log()).logsumexp(1, keepdim=True)


def _moments_by_count(values: Tensor, counts: Tensor, columns: int, lower: float, upper: float) -> Tensor:
    """For each number of cells from 0 up: the median and the spread of rows that have about as many.

    The spread is that of a normal distribution with these two quantiles, so that odd rows do not widen it.
    """
    apart = (torch.arange(columns + 1)[:, None] - counts).double() / columns
    weights = (-0.5 * (apart / BANDWIDTH).square()).masked_fill(counts == 0, -1e9).softmax(1)
    levels, moments = torch.tensor([lower, 0.5, upper]).double(), []
    deviations = torch.special.ndtri(levels[2]) - torch.special.ndtri(levels[0])
    for own in values.T:
        ordered, order = own.sort()
        places = torch.searchsorted(weights[:, order].cumsum(1), levels.repeat(columns + 1, 1))
        low, middle, high = ordered[places.clamp(max=len(own) - 1)].T
        moments.append(torch.stack([middle, ((high - low) / deviations).clamp(min=0.1)]))
    return torch.stack(moments, 2)


def _standardised(values: Tensor, moments: Tensor, counts: Tensor) -> Tensor:
    return (values - moments[0][counts]) / moments[1][counts]
