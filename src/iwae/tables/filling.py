"""Filling gaps: best values, intervals and draws. Tensors hold rows in the model's own units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.progress import silenced
from iwae.base.tensorfile import section
from iwae.evaluation.estimate import rounded
from iwae.models.chunking import in_chunks
from iwae.models.model import Model
from iwae.sheets.columns import Column
from iwae.tables import blend, inference, sampling
from iwae.tables.imputations import chained_draw
from iwae.tables.kernel_regression import kernel_expectations
from iwae.tables.linear import conditional_mean, fit_normal
from iwae.tables.quality import column_errors
from iwae.tables.space import Space

MOST_DONORS, MOST_PROBES, PROBE_CELLS = 10_000, 2000, 30_000
LARGE_TABLE = 2_000_000  # cells, from which fewer samples are taken
VALUES_FOR_AN_INTERVAL = 100
TYPICAL_ROWS = 5000
TESTED_SHARE, TESTED_LEVEL = 0.2, 0.9
FORMAT_2_NEIGHBOURS = 32
BATCH_OF_GAPS = 16  # times a usual chunk: the regressions are fitted anew for each


class Filler:
    """Fills a table's gaps. `state` is what a checkpoint keeps: summaries of the columns, and the calibration.

    It holds no rows. A gap's neighbours come from the table that is being filled.
    """

    def __init__(self, model: Model, columns: Sequence[Column], state: dict[str, Tensor]) -> None:
        self.model, self.columns, self.state = model, columns, state
        self.space = Space.of(columns, state["rows"]) if "rows" in state else Space(columns, state["moments"])
        self.samples, self.count = int(state["samples"]), len(state["rows"]) if "rows" in state else int(state["count"])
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
        evidence = donors.evidence(shown, self._experts(shown, donors))
        weights = blend.fit_weights(self.space, evidence, self.space.vectors(truth), len(donors.rows))
        self.state |= {f"blend/{name}": value for name, value in weights.items()}
        filled = self.space.cells(blend.blended(weights, self.space, evidence, shown.isnan()))
        self.state["errors"] = column_errors(self.model, self.columns, self.space, shown, filled, truth, donors.rows)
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

        def fill(rows: Tensor) -> Tensor:
            experts = self._experts(rows, donors)

            def blended(part: Tensor) -> Tensor:
                evidence = donors.evidence(rows[part], experts[part])
                return self.space.cells(shares * blend.blended(weights, self.space, evidence, rows[part].isnan()))

            return in_chunks(
                blended, torch.arange(len(rows)), max(len(donors.rows) // 4, blend.NEIGHBOURS * x.shape[1])
            )

        return self._where_missing(x, lambda rows: in_chunks(fill, rows, len(shares) // BATCH_OF_GAPS + 1, "Filling"))

    @cached_property
    def drawn_rows(self) -> Tensor:
        """Rows that the model draws, which stand in for its training rows."""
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

    def draws(self, x: Tensor, count: int, seed: int) -> Iterator[Tensor]:
        """Yields copies of x with their gaps drawn, for multiple imputation."""
        rng, rows = np.random.default_rng(streams.stream(seed, "imputations")), self._with_company(x)

        def start(part: Tensor) -> Tensor:
            if (guessed := inference.guess(self.model, part)) is not None:
                return self.model.likelihood.draw(guessed, rng)[:, 0].cpu()
            return inference.draws(self.model, part, 1, self.samples, rng)[:, 0]

        cost = inference.cost(self.model, self.samples)
        for _ in range(count):
            with self.model.evaluating():
                first = self._where_missing(rows, lambda own: inference.in_chunks(start, own, cost))
                drawn = chained_draw(self.model, self.space, rows, first, rng)
            yield drawn[: len(x)]

    def quality(self, rows: Tensor, train: Tensor, seed: int) -> dict[str, float]:
        """Returns the errors on cells that it hides, in standard deviations. `relative_error` is their mean."""
        rows, space, train = rows[:MOST_PROBES], self.space, train[:MOST_DONORS]
        shown = rows.masked_fill(hidden := hide(rows, TESTED_SHARE, seed + 1), torch.nan)
        filled, truth = self.best(shown, train), rows.masked_fill(~hidden, torch.nan)
        errors = column_errors(self.model, self.columns, space, shown, filled, truth, train)
        errors[:2, space.numbers] /= space.spread
        ours, plain = errors[:2].masked_fill(errors[2] == 0, torch.nan)
        (low, high), slack = self.intervals(shown, TESTED_LEVEL), 1e-4 * torch.tensor([c.step for c in self.columns])
        is_inside = ((low - slack <= rows) & (rows <= high + slack))[hidden & self.ordered]
        figures = {
            "relative_error": (ours / plain)[plain > 0].mean(),
            "rmse": ours[space.numbers].nanmean(),
            "rmse_of_column_mean": plain[space.numbers].nanmean(),
            "wrong_share": ours[space.classes].nanmean(),
            "wrong_share_of_commonest": plain[space.classes].nanmean(),
            "inside_90_interval": is_inside.double().mean(),
        }
        return rounded({name: float(value) for name, value in figures.items()}) | {"hidden_cells": int(hidden.sum())}

    def _where_missing(self, x: Tensor, work: Callable[[Tensor], Tensor], copies: int | None = None) -> Tensor:
        own = x.clone() if copies is None else x.unsqueeze(1).repeat(1, copies, 1)
        if (rows := x.isnan().any(1)).any():
            own[rows] = own[rows].where(~own[rows].isnan(), work(x[rows]).float())
        return own

    def _with_company(self, rows: Tensor) -> Tensor:
        """Adds rows that the model draws, if these are much fewer than it was trained on."""
        is_enough = len(rows) >= min(self.count, TYPICAL_ROWS) / 2
        return rows if is_enough else torch.cat([rows, self.drawn_rows[: self.count - len(rows)]])

    def _donors(self, rows: Tensor) -> blend.Donors:
        if "rows" in self.state:
            return blend.Donors(self.space, self.state["rows"], self.state["filled"], FORMAT_2_NEIGHBOURS)
        if len(rows) > MOST_DONORS:
            rows = rows[torch.from_numpy(streams.permutation(0, len(rows))[:MOST_DONORS])]
        vectors, network, linear = self._first_guesses(rows := self._with_company(rows))
        return blend.Donors(self.space, rows, vectors.where(~vectors.isnan(), (network + linear) / 2))

    def _share_of_one_word(self, accuracies: Mapping[int, float]) -> Tensor:
        """For each place, 1. But the level of rare words counts only as often as the right one of them is found."""
        shares = torch.ones(len(self.space.owners))
        for position, first in zip(self.space.classes.tolist(), self.space.firsts, strict=True):
            if (column := self.columns[position]).rare:
                shares[first + len(column.levels) - 1] = accuracies.get(position, 0.0)
        return shares

    def _experts(self, x: Tensor, donors: blend.Donors) -> Tensor:
        """[rows, 3, places]: what the kernel regression, the model and the linear fit expect in each gap."""
        vectors, network, linear = self._first_guesses(x)
        if "rows" in self.state:  # the blend of format 2 was fitted with importance sampling in the first place
            return torch.stack(
                [inference.sampled_expectations(self.model, self.space, x, self.samples), network, linear], 1
            )
        first = vectors.where(~vectors.isnan(), (network + linear) / 2)
        return torch.stack([kernel_expectations(self.space, donors.rows, donors.filled, x, first), network, linear], 1)

    def _first_guesses(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        vectors, mean, precision = self.space.vectors(x), self.state["mean"], self.state["precision"]
        linear = in_chunks(lambda part: conditional_mean(part, mean, precision), vectors, len(mean))
        return vectors, inference.expectations(self.model, self.space, x, self.samples), self.space.as_chances(linear)

    def _likely_values(self, x: Tensor) -> Tensor:
        return inference.likely_values(self.model, x, VALUES_FOR_AN_INTERVAL, 4 * self.samples).float()


def completed(model: Model, space: Space, rows: Tensor) -> Tensor:
    """The rows' vectors, with the model's expectations in the gaps."""
    vectors, has_gap = space.vectors(rows), rows.isnan().any(1)
    if has_gap.any():
        expected = inference.expectations(model, space, rows[has_gap], 8)
        vectors[has_gap] = expected.where(vectors[has_gap].isnan(), vectors[has_gap])
    return vectors


def hide(rows: Tensor, share: float, seed: int) -> Tensor:
    """A mask over about that share of the cells that are present."""
    chances = torch.rand(rows.shape, generator=streams.generator(streams.stream(seed, "hidden cells")))
    return (chances < share) & ~rows.isnan()
