"""A trained model with what its three jobs need. The commands, the stages and `TableModel` all work through it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.progress import silenced
from iwae.base.validation import check_choice, check_count
from iwae.data.columns import Column
from iwae.data.readers.kinds import plain_column
from iwae.data.readers.load import load_dataset
from iwae.data.schema import MOST_PLACES, Schema
from iwae.data.splits import Data
from iwae.models.run import Run
from iwae.tables import frames, sampling
from iwae.tables.filling import MOST_DONORS, Filler, hide
from iwae.tables.oddness import Scorer
from iwae.tables.table import Table, from_model
from iwae.tables.training import HIDDEN_SHARE, train_on

ODD_NATS, MOST_ODD_CELLS = 3.0, 3
LEAST_DEPARTURE = 0.02  # in the column's standard deviations


class Jobs:
    def __init__(self, run: Run) -> None:
        self.run, self.model, self.schema = run, run.model, run.model.schema
        _check_tabular(self.schema)

    @classmethod
    def trained_on(
        cls, source: Any, seed: int = 0, device: str = "cpu", epochs: int | None = None, **options: Any
    ) -> "Jobs":
        options |= {"likelihood": "mixed", "validation_fraction": 0, "test_fraction": 0}
        data = load_dataset(source, **options)
        _check_tabular(data.schema)
        run, filler = train_on(data, seed, device, epochs)
        run.table_state = filler.state
        return cls(run)

    @classmethod
    def for_splits(cls, run: Run, data: Data) -> "Jobs":
        if run.table_state:
            return cls(run)
        return cls(run).calibrated(data.train.observed(), data.validation and data.validation.observed())

    def calibrated(self, train: Tensor, validation: Tensor | None = None) -> "Jobs":
        """For a model that was trained elsewhere. Without validation rows, cells of its training rows are hidden."""
        rows = train[torch.from_numpy(streams.permutation(0, len(train))[:MOST_DONORS])]
        probes = rows if validation is None else validation.repeat(min(3, 2000 // len(validation) + 1), 1)
        hidden, columns = hide(probes, HIDDEN_SHARE, seed=0), [c for c in self._columns_for(rows) if c.modelled]
        filler = Filler.around(self.model, columns, rows.masked_fill(hidden, torch.nan) if validation is None else rows)
        filler.calibrate(probes, hidden)
        filler = Filler.around(self.model, columns, rows, filler.state) if validation is None else filler
        return Jobs(replace(self.run, table_state=filler.state))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self._columns_for(self.run.table_state.get("rows"))

    @cached_property
    def filler(self) -> Filler:
        return Filler(self.model, [column for column in self.columns if column.modelled], self.run.table_state)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.filler)

    def read(self, source: Any, **options: Any) -> Table:
        table = Table.read(source, self.schema, self.columns, **options)
        self.model.likelihood.check(table.x, [column.name for column in table.columns])
        return table

    def filled(self, table: Table) -> list[np.ndarray]:
        return table.completed(self.filler.best(table.x))

    def intervals(self, table: Table, level: float) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The low and the high ends, which hold the filled value between them. A class has only that value."""
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise IwaeError(f"level is {level!r}: it should lie between 0 and 1, such as 0.9.")
        best = self.filler.best(table.x)
        three = [table.completed(x.where(~x.isnan(), best)) for x in (best, *self.filler.intervals(table.x, level))]
        return list(np.min(three, 0)), list(np.max(three, 0))

    def draws(self, table: Table, count: int, seed: int) -> Iterator[list[np.ndarray]]:
        drawn = self.filler.draws(table.x, check_count("draws", count), seed)
        return (table.completed(x) for x in drawn.unbind(1))

    def scores(self, x: Tensor) -> dict[str, np.ndarray]:
        """`score`, and `odd_cells`, which says what the oddest cells hold and what was expected there."""
        scores, excess, expected = self.scorer.score(x)
        columns, notes = self.filler.columns, np.full(len(x), "", object)
        actual, usual = (from_model(rows.nan_to_num(0.0), columns, valid=rows is not x) for rows in (x, expected))
        usual = [
            own if column.after is None else own - usual[column.after] + actual[column.after]
            for own, column in zip(usual, columns, strict=True)
        ]
        # A rare figure right beside the expected one, 1.85 among 1.80s and 1.90s, is a surprise but nothing to act on.
        space = self.filler.space
        apart = space.by_column((space.vectors(x) - space.vectors(expected)).abs()) > LEAST_DEPARTURE
        oddest = excess.nan_to_num(0.0).where(apart, 0).topk(min(MOST_ODD_CELLS, x.shape[1]))
        for rank, position in itertools.product(range(oddest.values.shape[1]), range(len(columns))):
            rows = ((oddest.indices[:, rank] == position) & (oddest.values[:, rank] > ODD_NATS)).nonzero()[:, 0].numpy()
            column = columns[position]
            held = frames.as_cells(
                actual[position][rows], replace(column, levels=column.levels and (*column.levels, "new"))
            )
            for row, was, wanted in zip(rows, held, frames.as_cells(usual[position][rows], column), strict=True):
                notes[row] += "; " * bool(notes[row]) + f"{column.name}: {was}, expected {wanted}"
        return {"score": scores.numpy(), "odd_cells": notes}

    def sample(
        self, count: int, seed: int, given: Mapping[str, Any] | None = None
    ) -> tuple[list[np.ndarray], dict[str, float]]:
        """The modelled columns' values and, where the training rows are at hand, how near those come to them."""
        table = self._given(given) if given else None
        x = sampling.new_rows(self.model, check_count("count", count), seed, table.x if table else None)
        known = [values.repeat(count) for values in table.values] if table else None
        nearness = sampling.nearness(self.scorer, self.run.table_state["rows"], x) if self.run.table_state else {}
        return from_model(x, [column for column in self.columns if column.modelled], known), nearness

    def _given(self, given: Mapping[str, Any]) -> Table:
        row: dict[str, Any] = {column.name: np.nan for column in self.columns if column.modelled}
        for name, value in given.items():
            alike = [own for own in row if own.casefold() == str(name).casefold()]
            check_choice("A given column", name := alike[0] if len(alike) == 1 else str(name), list(row))
            row[name] = value
        with silenced():
            table = self.read(pd.DataFrame([row]), decimal=".")
        for column, values in zip(table.columns, table.values, strict=True):
            if column.levels and values[0] == len(column.levels):
                check_choice(column.name, str(row[column.name]), column.levels[:50])
        return table

    def _columns_for(self, rows: Tensor | None) -> tuple[Column, ...]:
        """A model of plain numbers has no types, so they come from its training rows, or from its own draws."""
        if self.schema.table is not None:
            return self.schema.table
        rows = self.model.sample(500, seed=0, mean=False).cpu() if rows is None else rows
        names = self.schema.columns or [str(number + 1) for number in range(rows.shape[1])]
        return tuple(
            plain_column(name, number + 1, rows[:, number].double().numpy()) for number, name in enumerate(names)
        )


def _check_tabular(schema: Schema) -> None:
    if not schema.tabular:
        raise IwaeError(
            f"{schema.name} is not a table within the limit of {MOST_PLACES:,} columns and levels. "
            "Give a table, or leave some columns out with ignore_columns."
        )
