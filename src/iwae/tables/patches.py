"""One table's gaps as text for its file: the best values, their intervals, and draws. All of them keep the rules."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.validation import check_count
from iwae.sheets.grid import Patch
from iwae.tables.filling import Filler
from iwae.tables.table import Table
from iwae.tables.values import keeping_rules, rules_of, within_bins


class Filling:
    def __init__(self, filler: Filler, table: Table) -> None:
        self.filler, self.table, self.space = filler, table, filler.space

    def best(self) -> Patch:
        return self.table.patch(self._best_values, self.space)

    def intervals(self, level: float) -> tuple[Patch, Patch]:
        """The low and the high ends, which hold the filled value between them. A class has only that value."""
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise IwaeError(f"level is {level!r}: it should lie between 0 and 1, such as 0.9.")
        table, half_bins = self.table, torch.tensor([column.bin_width / 2 for column in self.table.columns])
        low, high = self.filler.intervals(table.x, level)
        ends = [table.completed(x.where(~x.isnan(), self._proposed)) for x in (low - half_bins, high + half_bins)]
        best = np.array(self._best_values)
        three = [best, *(np.where(self.filler.ordered.numpy()[:, None], end, best) for end in ends)]
        return table.patch(list(np.min(three, 0)), self.space), table.patch(list(np.max(three, 0)), self.space)

    def draws(self, count: int, seed: int) -> Iterator[Patch]:
        rng = np.random.default_rng(streams.stream(seed, "rules"))
        for x in self.filler.draws(self.table.x, check_count("draws", count), seed):
            yield self.table.patch(self._keeping_rules(within_bins(x, self.table.columns, rng), rng), self.space)

    @cached_property
    def _proposed(self) -> Tensor:
        table, rare = self.table, self.table.rare_words(self.space, self.table.values)
        accuracies = {i: rare[own.position].accuracy() for i, own in enumerate(table.cells) if own.position in rare}
        return self.filler.best(table.x, accuracies=accuracies)

    @cached_property
    def _best_values(self) -> list[np.ndarray]:
        return self._keeping_rules(self._proposed)

    def _keeping_rules(self, x: Tensor, rng: np.random.Generator | None = None) -> list[np.ndarray]:
        model = self.filler.model
        return keeping_rules(model, self.space, self.table.rows(rules_of(model)), x, rng)
