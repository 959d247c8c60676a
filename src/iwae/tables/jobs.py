"""A trained model with what its three jobs need. The commands, the stages and `TableModel` all work through it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.progress import silenced
from iwae.base.validation import check, check_choice, check_count
from iwae.data.columns import from_model
from iwae.data.dataset import Data
from iwae.data.readers.examples import Request
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import open_table
from iwae.data.schema import MOST_PLACES, Schema
from iwae.models.run import Run
from iwae.sheets.cells import spell
from iwae.sheets.column_types import plain_column
from iwae.sheets.columns import RARE, Column
from iwae.sheets.grid import Patch
from iwae.sheets.sheet import Sheet
from iwae.tables import sampling
from iwae.tables.filling import MOST_DONORS, Filler, completed
from iwae.tables.neighbours import COMPARED_ROWS, NEARNESS, Neighbours
from iwae.tables.oddness import Scorer
from iwae.tables.table import Table
from iwae.tables.training import calibrated_filler, resume_files, train_on

ODD_NATS, MOST_ODD_CELLS = 3.0, 3
LEAST_DEPARTURE = 0.02  # in the column's standard deviations
NEARNESS_ROWS = 500
FEW_ROWS = 200  # below which a table cannot stand in for a model's training rows alone


class Jobs:
    def __init__(self, run: Run, train: Tensor | None = None) -> None:
        """`train` are the training rows, in random order, where they are at hand. They are never stored."""
        self.run, self.model, self.schema = run, run.model, run.model.schema
        self.train = run.table_state.get("rows", train if train is None else train[:MOST_DONORS])
        self.unfinished: Sequence[Path] = ()  # the resume files of its training
        check_tabular(self.schema)

    @classmethod
    def trained_on(
        cls, data: Data, seed: int = 0, device: str = "cpu", epochs: int | None = None, folder: Path | None = None
    ) -> "Jobs":
        """Trains a table's model. With a `folder`, it keeps its progress there, and resumes after a kill."""
        files = resume_files(data, seed, folder) if folder else ()
        jobs = cls(train_on(data, seed, device, epochs, files), data.train.values)
        jobs.unfinished = files
        return jobs

    @classmethod
    def for_splits(cls, run: Run, data: Data) -> "Jobs":
        """Returns the jobs of a model that was trained on `data`, calibrated on held-out rows unless it already is."""
        jobs, unseen = cls(run, data.train[:MOST_DONORS].observed()), data.validation or data.test
        return jobs if run.table_state else jobs._calibrated(unseen and unseen.observed())

    @classmethod
    def for_new_rows(cls, run: Run, x: Tensor) -> "Jobs":
        """Returns the jobs of a model that has no calibration, and whose training rows are not at hand."""
        rows = x[torch.from_numpy(streams.permutation(0, len(x))[:MOST_DONORS])]
        if len(rows) < FEW_ROWS:
            rows = torch.cat([rows, run.model.sample(FEW_ROWS - len(rows), seed=0, mean=False).cpu()])
        return cls(run, rows)._calibrated(None)

    def whole_run(self) -> Run:
        """The run with the summaries that all three jobs need, so that it can be stored without any rows."""
        if "rows" in self.run.table_state:
            return Jobs(replace(self.run, table_state={}), self.train)._calibrated(None).whole_run()
        if self.train is not None and "nearness" not in self.scorer.state:
            with silenced():
                self.run.table_state["nearness"] = self._nearness(sampling.new_rows(self.model, NEARNESS_ROWS, seed=0))
        return self.run

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """A model of plain numbers has no types, so they come from its training rows, or from its own draws."""
        if self.schema.table is not None:
            return self.schema.table
        rows = self.model.sample(500, seed=0, mean=False).cpu() if self.train is None else self.train
        names = self.schema.columns or [str(number + 1) for number in range(rows.shape[1])]
        return tuple(plain_column(name, n + 1, rows[:, n].double().numpy()) for n, name in enumerate(names))

    @cached_property
    def modelled(self) -> list[Column]:
        return [column for column in self.columns if column.modelled]

    @cached_property
    def filler(self) -> Filler:
        return Filler(self.model, self.modelled, self.run.table_state)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.filler, self.train)

    def read(self, source: Any, keep_totals: bool = False, **options: Any) -> Table:
        """Reads a file, a data frame or a sheet with the model's types."""
        request = Request(check(DataOptions, options), self.schema.columns, self.schema, self.columns)
        table = Table.read(source if isinstance(source, Sheet) else open_table(source, request, keep_totals), request)
        if self.schema.table is None:
            self.model.likelihood.check(table.x, [column.name for column in table.columns])
        return table

    def filled(self, table: Table, best: Tensor | None = None) -> Patch:
        """Returns the gaps' best values as text. Pass `best` if you have it already."""
        return table.patch(table.completed(self.best(table) if best is None else best), self.filler.space)

    def intervals(self, table: Table, level: float, best: Tensor | None = None) -> tuple[Patch, Patch]:
        """The low and the high ends, which hold the filled value between them. A class has only that value."""
        if not isinstance(level, float | np.floating) or not 0 < level < 1:
            raise IwaeError(f"level is {level!r}: it should lie between 0 and 1, such as 0.9.")
        best, (low, high) = self.best(table) if best is None else best, self.filler.intervals(table.x, level)
        three = [
            table.completed(x.where(~x.isnan(), best)) for x in (best, low - self._bins / 2, high + self._bins / 2)
        ]
        return table.patch(list(np.min(three, 0)), self.filler.space), table.patch(
            list(np.max(three, 0)), self.filler.space
        )

    def draws(self, table: Table, count: int, seed: int) -> Iterator[Patch]:
        drawn = self._within_bins(self.filler.draws(table.x, check_count("draws", count), seed), seed)
        return (table.patch(table.completed(x), self.filler.space) for x in drawn.unbind(1))

    def scores(self, x: Tensor, with_values: bool = True) -> dict[str, np.ndarray]:
        """`score`, and `odd_cells`, which names the oddest cells and, `with_values`, what they hold and should hold."""
        scores, excess, expected = self.scorer.score(x)
        columns, notes = self.modelled, np.full(len(x), "", object)
        actual, usual = (
            from_model(rows.nan_to_num(0.0).numpy(), columns, valid=rows is not x) for rows in (x, expected)
        )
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
            words = [{RARE: "a rare word", "": "empty"}.get(level, level) for level in column.levels]
            held, wanted = (spell(values[position][rows], column, words) for values in (actual, usual))
            for row, was, better in zip(rows, held, wanted, strict=True):
                notes[row] += "; " * bool(notes[row]) + column.name + f": {was}, expected {better}" * with_values
        return {"score": scores.numpy(), "odd_cells": notes}

    def sample(
        self, count: int, seed: int, given: Mapping[str, Any] | None = None
    ) -> tuple[list[list[str]], dict[str, float]]:
        """The text of each column's cells, and the figures of `nearness`. Ids are numbered anew."""
        table = self._given(given) if given else None
        x = sampling.new_rows(self.model, check_count("count", count), seed, table.x if table else None)
        x = sampling.without_rare_words(self.model, self.modelled, x, seed)
        known = [values.repeat(count) for values in table.values] if table else None
        values, texts = iter(from_model(self._within_bins(x, seed).numpy(), self.modelled, known)), []
        for column in self.columns:
            if column.modelled or column.levels:
                texts.append(spell(next(values) if column.modelled else np.zeros(count), column))
            else:
                texts.append(list(map(str, range(1, count + 1))) if column.kind == "id" else [""] * count)
        return texts, self.nearness(x)

    def nearness(self, drawn: Tensor | None) -> dict[str, float]:
        """How near these rows come to the training rows. Without those, how near other draws came after training."""
        state = self.run.table_state
        if self.train is not None and drawn is not None:
            figures, compared = self._nearness(drawn), len(self.train)
        elif "nearness" in state:
            figures, compared = state["nearness"], int(state["count"])
        else:
            return {}
        return dict(zip(NEARNESS, figures.round(decimals=4).tolist(), strict=True)) | {
            "training_rows_compared": compared
        }

    def best(self, table: Table) -> Tensor:
        """Returns the table's values, with the best single one in each gap."""
        rare = table.rare_words(self.filler.space)
        accuracies = {
            i: rare[cells.position].accuracy() for i, cells in enumerate(table.cells) if cells.position in rare
        }
        return self.filler.best(table.x, accuracies=accuracies)

    def _nearness(self, drawn: Tensor) -> Tensor:
        assert self.train is not None
        space = self.filler.space
        return Neighbours(space, completed(self.model, space, self.train)).nearness(self.train, drawn[:COMPARED_ROWS])

    def _calibrated(self, unseen: Tensor | None) -> "Jobs":
        assert self.train is not None
        state = calibrated_filler(self.model, self.modelled, self.train, unseen).state
        return Jobs(replace(self.run, table_state=state), self.train)

    @property
    def _bins(self) -> Tensor:
        return torch.tensor([column.bin_width for column in self.modelled])

    def _within_bins(self, x: Tensor, seed: int) -> Tensor:
        """Where the model sees only bins, a drawn value lies anywhere in its bin."""
        if not self._bins.any():
            return x
        return x + self._bins * (torch.rand(x.shape, generator=streams.generator(streams.stream(seed, "bins"))) - 0.5)

    def _given(self, given: Mapping[str, Any]) -> Table:
        """One row, with NaN in the cells to draw."""
        row: dict[str, Any] = {column.name: None for column in self.modelled}
        for name, value in given.items():
            alike = [own for own in row if own.casefold() == str(name).casefold()]
            check_choice("A given column", name := alike[0] if len(alike) == 1 else str(name), list(row))
            row[name] = value
        with silenced():
            table = self.read(pd.DataFrame([row]), decimal=".")
        for position, (column, values) in enumerate(zip(table.columns, table.values, strict=True)):
            words = [level for level in column.levels if level != RARE]
            if row[column.name] is None:
                table.x[0, position] = values[0] = np.nan  # an empty tick box would count as not ticked
            elif column.levels and not values[0] < len(words):
                check_choice(column.name, str(row[column.name]), words[:50])
            elif np.isnan(values[0]):
                expected = f"a time of the form {column.pattern}" if column.kind == "time" else "a number"
                raise IwaeError(f"{column.name} is given as {row[column.name]!r}: it should be {expected}.")
        return table


def check_tabular(schema: Schema) -> None:
    if not schema.tabular:
        raise IwaeError(
            f"{schema.name} is not a table within the limit of {MOST_PLACES:,} columns and levels. "
            "Give a table, or leave some columns out with ignore_columns."
        )
