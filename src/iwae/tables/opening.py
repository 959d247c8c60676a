"""Opening a table for its jobs. The file is read once, and training and writing both work on that copy."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from iwae.base.progress import log, silenced
from iwae.base.validation import check
from iwae.data.dataset import Data
from iwae.data.readers.assemble import assemble_splits
from iwae.data.readers.examples import Request
from iwae.data.readers.load import training_data
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import open_table
from iwae.models.run import Run
from iwae.tables.jobs import Jobs, check_tabular, with_rules
from iwae.tables.table import Table


def load_for_training(
    source: Any, rules: Sequence[str] | None = None, no_rules: Sequence[str] | None = None, **options: Any
) -> tuple[Data, Table]:
    """A table's rows, typed and all for training, and the table as a model of those types reads it."""
    options |= {"likelihood": "mixed", "validation_fraction": 0, "test_fraction": 0}
    request = Request(check(DataOptions, options))
    sheet = open_table(source, request)
    data = Data(*assemble_splits(source, None, None, replace(request, sheet=sheet)))
    check_tabular(schema := data.schema)
    with silenced():  # it has all been said once
        table = Table.read(sheet, Request(DataOptions(), schema.columns, schema, schema.table))
    return Data(replace(data.train, schema=with_rules(schema, table.columns, table, rules, no_rules))), table


def open_with_model(file: Path, run: Run, **options: Any) -> tuple[Jobs, Table]:
    """A model without a calibration gets one: on the held-out rows of its training file, or else on this file."""
    jobs = Jobs(run)
    table = jobs.read(file, **options)
    if "rows" in run.table_state:
        log.warning(
            "This model is from release 0.2, and holds rows of its training table. Train anew before you share it."
        )
    if run.table_state and jobs.schema.table:
        return jobs, table
    with silenced():
        data = training_data(file, jobs.schema, table.sheet, **options)
        jobs = Jobs.for_new_rows(run, table.x) if data is None else Jobs.for_splits(run, data)
        return jobs, jobs.read(table.sheet, **options)
