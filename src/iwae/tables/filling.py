"""Filling gaps: best values, intervals and draws. Tensors hold rows in the model's own units."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.progress import silenced
from iwae.base.tensorfile import section
from iwae.models.model import Model
from iwae.sheets.columns import Column
from iwae.tables import blend, inference, sampling
from iwae.tables.linear import conditional_mean, fit_normal
from iwae.tables.space import Space

MOST_DONORS, MOST_PROBES, PROBE_CELLS = 10_000, 2000, 30_000
LARGE_TABLE = 2_000_000  # cells, from which fewer samples are taken
VALUES_FOR_AN_INTERVAL = 100
TYPICAL_ROWS = 5000


class Filler:
    """Fills a table's gaps. `state` is what a checkpoint keeps: summaries of the columns, and the calibration.

    It holds no rows. A gap's neighbours come from the table that is being filled.
    """

    def __init__(self, model: Model, columns: Sequence[Column], state: dict[str, Tensor]) -> None:
        self.model, self.columns, self.state = model, columns, state
        self.space = Space.of(columns, state["rows"]) if "rows" in state else Space(columns, state["moments"])
        self.samples = int(state["samples"])
        # Two classes that are numbers, such as 0 and 1, have intervals too.
        self.ordered = torch.tensor(
            [column.kind != "category" and all(map(str.isdigit, column.levels)) for column in columns]
        )

    @classmethod
    def around(
        cls, model: Model, columns: Sequence[Column], train: Tensor, fitted: dict[str, Tensor] | None = None
    ) -> "Filler":
        """Builds a filler from the first of these shuffled rows, with the calibration in `fitted`, an earlier state."""
        space = Space.of(columns, rows := train[:MOST_DONORS])
        mean, precision = fit_normal(space.vectors(rows), completed(model, space, rows), len(space.numbers))
        state = {"moments": space.moments, "mean": mean, "precision": precision, "count": torch.tensor(len(rows))}
        state["samples"] = torch.tensor(8 if train.numel() > LARGE_TABLE else 32)
        return cls(model, columns, (fitted or {}) | state)

    def calibrate(self, rows: Tensor, hidden: Tensor, train: Tensor) -> None:
        """Fits the blend and the intervals to the `hidden` cells of `rows`, which neither model nor `train` has."""
        chosen = hidden.any(1).nonzero()[: min(MOST_PROBES, PROBE_CELLS // rows.shape[1] + 100), 0]
        chosen = chosen if len(chosen) else torch.arange(1)
        shown, truth = (rows[chosen].masked_fill(mask[chosen], torch.nan) for mask in (hidden, ~hidden))
        donors = self._donors(train[:MOST_DONORS])
        evidence = self._evidence(shown, donors)
        weights = blend.fit_weights(self.space, evidence, self.space.vectors(truth), len(donors.rows))
        self.state |= {f"blend/{name}": value for name, value in weights.items()}
        # For each hidden number, the least level whose central interval holds it.
        values = inference.in_chunks(self._likely_values, shown, VALUES_FOR_AN_INTERVAL)
        truth = truth.masked_fill(~self.ordered, torch.nan).unsqueeze(1)
        outside = torch.maximum((values < truth).float().mean(1), (values > truth).float().mean(1))
        self.state["levels"] = (2 * outside - 1).clamp(min=0)[~truth[:, 0].isnan()].sort().values

    def best(self, x: Tensor, among: Tensor | None = None, accuracies: Mapping[int, float] | None = None) -> Tensor:
        """x with the best single value in each gap. Neighbours are rows of x, or of `among`.

        `accuracies` say, by column, how often a rare word can be named rightly. Without one, none is chosen.
        """
        if not x.isnan().any():
            return x
        weights, donors = section(self.state, "blend/"), self._donors(x if among is None else among)
        shares = self._share_of_one_word(accuracies or {})

        def fill(part: Tensor) -> Tensor:
            return self.space.cells(shares * blend.blended(weights, self.space, self._evidence(part, donors)))

        return self._where_missing(x, lambda rows: inference.in_chunks(fill, rows, 4, "Filling"))

    @cached_property
    def typical_rows(self) -> Tensor:
        """Rows that the model draws, which stand in for its training rows. A model of format 2 has those themselves."""
        if "rows" in self.state:
            return self.state["rows"]
        with silenced():
            return sampling.new_rows(self.model, TYPICAL_ROWS, seed=0)

    def intervals(self, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """Returns central intervals, at the level that held this share of the hidden cells."""
        needed = self.state["levels"]
        used = float(needed[min(int(level * len(needed)), len(needed) - 1)]) if len(needed) >= 20 else level
        cut = max(round(VALUES_FOR_AN_INTERVAL * (1 - used) / 2) - 1, 0)

        def ends(part: Tensor) -> Tensor:
            return self._likely_values(part).sort(1).values[:, [cut, -1 - cut]].masked_fill(~self.ordered, torch.nan)

        low, high = self._where_missing(
            x, lambda rows: inference.in_chunks(ends, rows, VALUES_FOR_AN_INTERVAL, "Intervals"), 2
        ).unbind(1)
        return low, high

    def draws(self, x: Tensor, count: int, seed: int) -> Tensor:
        """Returns copies of x with their gaps drawn, as [rows, count, columns]."""
        rng, samples = np.random.default_rng(streams.stream(seed, "imputations")), 4 * self.samples

        def draw(part: Tensor) -> Tensor:
            return inference.draws(self.model, part, count, samples, rng)

        return self._where_missing(x, lambda rows: inference.in_chunks(draw, rows, samples, "Drawing"), count)

    def _where_missing(self, x: Tensor, work: Callable[[Tensor], Tensor], copies: int | None = None) -> Tensor:
        own = x.clone() if copies is None else x.unsqueeze(1).repeat(1, copies, 1)
        if (rows := x.isnan().any(1)).any():
            own[rows] = own[rows].where(~own[rows].isnan(), work(x[rows]).float())
        return own

    def _donors(self, rows: Tensor) -> blend.Donors:
        if len(rows) > MOST_DONORS:
            rows = rows[torch.from_numpy(streams.permutation(0, len(rows))[:MOST_DONORS])]
        if "rows" in self.state:
            return blend.Donors(self.space, self.state["rows"], self.state["filled"])
        if len(rows) < min(int(self.state["count"]), TYPICAL_ROWS) / 2:
            rows = torch.cat([rows, self.typical_rows[: int(self.state["count"]) - len(rows)]])
        return blend.Donors(self.space, rows, completed(self.model, self.space, rows))

    def _share_of_one_word(self, accuracies: Mapping[int, float]) -> Tensor:
        """For each place, 1. But the level of rare words counts only as often as the right one of them is found."""
        shares = torch.ones(len(self.space.owners))
        for position, first in zip(self.space.classes.tolist(), self.space.firsts, strict=True):
            if (column := self.columns[position]).rare:
                shares[first + len(column.levels) - 1] = accuracies.get(position, 0.0)
        return shares

    def _evidence(self, x: Tensor, donors: blend.Donors) -> blend.Evidence:
        network = inference.in_chunks(
            lambda part: inference.expectations(self.model, self.space, part, self.samples), x, self.samples
        )
        linear = self.space.as_chances(
            conditional_mean(self.space.vectors(x), self.state["mean"], self.state["precision"])
        )
        return donors.evidence(x, torch.cat([network, linear.unsqueeze(1)], 1))

    def _likely_values(self, x: Tensor) -> Tensor:
        return inference.likely_values(self.model, x, VALUES_FOR_AN_INTERVAL, 4 * self.samples).float()


def completed(model: Model, space: Space, rows: Tensor) -> Tensor:
    """The rows' vectors, with the model's expectations in the gaps."""
    vectors, has_gap = space.vectors(rows), rows.isnan().any(1)
    if has_gap.any():
        expected = inference.in_chunks(lambda x: inference.expectations(model, space, x, 8).mean(1), rows[has_gap], 8)
        vectors[has_gap] = expected.where(vectors[has_gap].isnan(), vectors[has_gap])
    return vectors


def hide(rows: Tensor, share: float, seed: int) -> Tensor:
    """A mask over about that share of the cells that are present."""
    chances = torch.rand(rows.shape, generator=streams.generator(streams.stream(seed, "hidden cells")))
    return (chances < share) & ~rows.isnan()
