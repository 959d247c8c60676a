"""A trained model with what its three jobs need. The commands, the stages and `TableModel` all work through it."""

from collections.abc import Mapping, Sequence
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
from iwae.base.progress import log, silenced
from iwae.base.validation import check, check_count
from iwae.data.dataset import Data
from iwae.data.readers.examples import Request
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import open_table
from iwae.data.schema import MOST_PLACES, Schema
from iwae.models.run import Run
from iwae.rules import book
from iwae.rules.keeping import Rule
from iwae.rules.rows import Rows
from iwae.sheets.cells import spell
from iwae.sheets.column_types import plain_column
from iwae.sheets.columns import Column
from iwae.sheets.sheet import Sheet
from iwae.tables import sampling
from iwae.tables.explaining import explained
from iwae.tables.filling import MOST_DONORS, Filler, completed
from iwae.tables.given import check_rules, check_value, given_row
from iwae.tables.neighbours import COMPARED_ROWS, NEARNESS, Neighbours
from iwae.tables.oddness import Scorer
from iwae.tables.patches import Filling
from iwae.tables.quality import ColumnError, by_column
from iwae.tables.space import Space
from iwae.tables.table import Table
from iwae.tables.training import calibrated_filler, resume_files, train_on
from iwae.tables.values import as_tensor, keeping_rules, rules_of, within_bins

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

    def change_rules(self, table: Table | None, stated: Sequence[str] | None, unwanted: Sequence[str] | None) -> None:
        """Changes them in the model itself, so that they are saved with it."""
        self.schema = self.model.schema = with_rules(self.schema, self.modelled, table, stated, unwanted)

    @property
    def rules(self) -> list[Rule]:
        return rules_of(self.model)

    @property
    def errors(self) -> list[ColumnError]:
        """Each column's error on cells that training had not seen. A model from release 0.2 has no such record."""
        state = self.run.table_state
        return by_column(self.modelled, state["errors"]) if "errors" in state else []

    def fill(self, table: Table) -> Filling:
        return Filling(self.filler, table.with_decided_cells(self.rules))

    def scores(self, table: Table) -> dict[str, np.ndarray]:
        """`score`, and `odd_cells`, which names the broken rules, and the oddest cells with their expected values."""
        return explained(self.scorer, table.x, table.rows(self.rules), table.left_out)

    def sample(
        self, count: int, seed: int, given: Mapping[str, Any] | None = None
    ) -> tuple[list[list[str]], dict[str, float]]:
        """The text of each column's cells, and the figures of `nearness`. Ids are numbered anew."""
        drawn = self.sampled_values(check_count("count", count), seed, given)
        values, texts = iter(drawn), []
        for column in self.columns:
            if column.modelled or column.levels:
                texts.append(spell(next(values) if column.modelled else np.zeros(count), column))
            else:
                texts.append(list(map(str, range(1, count + 1))) if column.kind == "id" else [""] * count)
        return texts, self.nearness(as_tensor([own[:COMPARED_ROWS] for own in drawn], self.modelled))

    def sampled_values(self, count: int, seed: int, given: Mapping[str, Any] | None = None) -> list[np.ndarray]:
        """Returns each modelled column of new rows, which keep the rules. A cell that does not apply is NaN."""
        table, columns = self._given(given) if given else None, self.modelled
        x = sampling.new_rows(self.model, count, seed, table.x if table else None)
        x = sampling.without_rare_words(self.model, columns, x, seed)
        known = [values.repeat(count) for values in table.values] if table else [np.full(count, np.nan)] * len(columns)
        rng = np.random.default_rng(streams.stream(seed, "rules"))
        values = keeping_rules(
            self.model, Space.of(columns, x), Rows.of(known, columns), within_bins(x, columns, rng), rng
        )
        if given:
            check_rules(self.rules, Rows.of(values, columns), given)
        return values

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

    def _nearness(self, drawn: Tensor) -> Tensor:
        assert self.train is not None
        space = self.filler.space
        return Neighbours(space, completed(self.model, space, self.train)).nearness(self.train, drawn[:COMPARED_ROWS])

    def _calibrated(self, unseen: Tensor | None) -> "Jobs":
        assert self.train is not None
        state = calibrated_filler(self.model, self.modelled, self.train, unseen).state
        return Jobs(replace(self.run, table_state=state), self.train)

    def _given(self, given: Mapping[str, Any]) -> Table:
        """One row, with the given cells and those that follow from them, and NaN in the cells to draw."""
        row = given_row(given, self.modelled)
        with silenced():
            table = self.read(pd.DataFrame([row]), decimal=".")
        for position, (column, values) in enumerate(zip(table.columns, table.values, strict=True)):
            if row[column.name] is None:
                table.x[0, position] = values[0] = np.nan  # an empty tick box would count as not ticked
            else:
                check_value(column, table.columns, row[column.name], values[0])
        table = table.with_decided_cells(self.rules)
        check_rules(self.rules, table.rows(self.rules), given)
        return table


def with_rules(
    schema: Schema,
    columns: Sequence[Column],
    table: Table | None,
    stated: Sequence[str] | None,
    unwanted: Sequence[str] | None,
) -> Schema:
    """Returns the schema without the `unwanted` rules, and with those `stated` of the table. It lists the result."""
    stated, unwanted = ([own] if isinstance(own, str) else list(map(str, own or ())) for own in (stated, unwanted))
    rules = book.without(book.from_json(schema.rules), unwanted, columns)
    if stated and table is not None:
        rules = book.with_stated(rules, stated, table.rows(), table.sheet.people)
    if rules:
        log.info(book.describe(rules, columns))
    return replace(schema, rules=book.to_json(rules))


def check_tabular(schema: Schema) -> None:
    if schema.classes:
        raise IwaeError("A table's jobs need a model of all its columns. Train one without conditional.")
    if not schema.tabular:
        raise IwaeError(
            f"{schema.name} is not a table within the limit of {MOST_PLACES:,} columns and levels. "
            "Give a table, or leave some columns out with ignore_columns."
        )
