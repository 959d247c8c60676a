"""Filling gaps: best values, intervals and draws. Tensors hold rows in the model's own units."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.tensorfile import section
from iwae.data.columns import Column
from iwae.models.model import Model
from iwae.tables import blend, inference
from iwae.tables.linear import conditional_mean, fit_normal
from iwae.tables.space import Space

MOST_DONORS, MOST_PROBES, PROBE_CELLS = 10_000, 2000, 30_000
LARGE_TABLE = 2_000_000  # cells, from which fewer samples are taken
VALUES_FOR_AN_INTERVAL = 100


class Filler:
    """`state` is what a checkpoint keeps of it: some training rows, and what was fitted on hidden cells."""

    def __init__(self, model: Model, columns: Sequence[Column], state: dict[str, Tensor]) -> None:
        self.model, self.columns, self.state = model, columns, state
        self.space, self.samples = Space(columns, state["rows"]), int(state["samples"])
        # Two classes that are numbers, such as 0 and 1, have intervals too.
        self.ordered = torch.tensor(
            [column.kind != "category" and all(map(str.isdigit, column.levels)) for column in columns]
        )
        self.donors = blend.Donors(self.space, state["rows"], state["filled"])

    @classmethod
    def around(
        cls, model: Model, columns: Sequence[Column], train: Tensor, fitted: dict[str, Tensor] | None = None
    ) -> "Filler":
        """With the first of these shuffled rows, and the calibration in `fitted`, the state of an earlier one."""
        rows, samples = train[:MOST_DONORS].clone(), 8 if train.numel() > LARGE_TABLE else 32
        space = Space(columns, rows)
        vectors = space.vectors(rows)
        expected = inference.in_chunks(lambda x: inference.expectations(model, space, x, 8).mean(1), rows, 8)
        mean, precision = fit_normal(vectors, expected, len(space.numbers))
        state = {"rows": rows, "filled": vectors.where(~vectors.isnan(), expected), "samples": torch.tensor(samples)}
        return cls(model, columns, (fitted or {}) | state | {"mean": mean, "precision": precision})

    def calibrate(self, rows: Tensor, hidden: Tensor) -> None:
        """On cells that neither the model nor the donors have seen."""
        chosen = hidden.any(1).nonzero()[: min(MOST_PROBES, PROBE_CELLS // rows.shape[1] + 100), 0]
        chosen = chosen if len(chosen) else torch.arange(1)
        shown, truth = (
            rows[chosen].masked_fill(hidden[chosen], torch.nan),
            rows[chosen].masked_fill(~hidden[chosen], torch.nan),
        )
        evidence = self._evidence(shown)
        weights = blend.fit_weights(self.space, evidence, self.space.vectors(truth), len(self.state["rows"]))
        self.state |= {f"blend/{name}": value for name, value in weights.items()}
        # For each hidden number, the least level whose central interval holds it.
        values, truth = (
            inference.in_chunks(self._likely_values, shown, VALUES_FOR_AN_INTERVAL),
            truth.masked_fill(~self.ordered, torch.nan),
        )
        outside = torch.maximum(
            (values < truth.unsqueeze(1)).float().mean(1), (values > truth.unsqueeze(1)).float().mean(1)
        )
        self.state["levels"] = (2 * outside - 1).clamp(min=0)[~truth.isnan()].sort().values

    def best(self, x: Tensor) -> Tensor:
        weights = section(self.state, "blend/")

        def fill(part: Tensor) -> Tensor:
            return self.space.cells(blend.blended(weights, self.space, self._evidence(part)))

        return self._where_missing(x, lambda rows: inference.in_chunks(fill, rows, 4, "Filling"))

    def intervals(self, x: Tensor, level: float) -> tuple[Tensor, Tensor]:
        """Central, at the level that held this share of the hidden cells. An observed number is its own interval."""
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
        """[rows, count, columns]"""
        rng, samples = np.random.default_rng(streams.stream(seed, "imputations")), 4 * self.samples

        def draw(part: Tensor) -> Tensor:
            return inference.draws(self.model, part, count, samples, rng)

        return self._where_missing(x, lambda rows: inference.in_chunks(draw, rows, samples, "Drawing"), count)

    def _where_missing(self, x: Tensor, work: Callable[[Tensor], Tensor], copies: int | None = None) -> Tensor:
        own = x.clone() if copies is None else x.unsqueeze(1).repeat(1, copies, 1)
        if (rows := x.isnan().any(1)).any():
            own[rows] = own[rows].where(~own[rows].isnan(), work(x[rows]).float())
        return own

    def _evidence(self, x: Tensor) -> blend.Evidence:
        network = inference.in_chunks(
            lambda part: inference.expectations(self.model, self.space, part, self.samples), x, self.samples
        )
        linear = self.space.as_chances(
            conditional_mean(self.space.vectors(x), self.state["mean"], self.state["precision"])
        )
        return self.donors.evidence(x, torch.cat([network, linear.unsqueeze(1)], 1))

    def _likely_values(self, x: Tensor) -> Tensor:
        return inference.likely_values(self.model, x, VALUES_FOR_AN_INTERVAL, 4 * self.samples).float()


def hide(rows: Tensor, share: float, seed: int) -> Tensor:
    """A mask over about that share of the cells that are present."""
    chances = torch.rand(rows.shape, generator=streams.generator(streams.stream(seed, "hidden cells")))
    return (chances < share) & ~rows.isnan()
