"""The three jobs from file to file, as the commands and the stages do them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from iwae.base.csv_files import as_text
from iwae.base.opening import suffix
from iwae.base.progress import log
from iwae.sheets.grid import Patch
from iwae.sheets.sheet import Sheet
from iwae.sheets.writing import NewTable, with_guards, write_back
from iwae.tables.explaining import ODD_SCORE
from iwae.tables.jobs import Jobs
from iwae.tables.quality import describe_errors
from iwae.tables.table import Table

TYPED = (".xlsx", ".xlsm", ".parquet", ".pq")  # formats in which text is never run


def beside(path: Path, addition: str) -> Path:
    """Returns a sibling's name: filled_low.csv for filled.csv, and filled_low.csv.gz for filled.csv.gz."""
    ending = len(suffix(path)) + len(".gz") * (path.suffix.lower() == ".gz")
    return path.with_name(f"{path.name[: len(path.name) - ending]}_{addition}{path.name[len(path.name) - ending :]}")


def write_filled(
    jobs: Jobs,
    table: Table,
    path: Path,
    level: float | None,
    draws: int,
    seed: int,
    columns: Collection[str] | None = None,
    changes: Path | None = None,
) -> dict[str, Any]:
    """Writes the filled table, and beside it any intervals and draws. `changes` lists the cells that were written."""
    table, sheet = table.to_fill(columns), table.sheet

    def write(target: Path, fills: Patch) -> Patch:
        write_back(target, sheet, patch := with_guards(fills, sheet.grid, target), table.labels)
        return patch

    filling = jobs.fill(table)
    written = write(path, filled := filling.best())
    if changes is not None:
        _changes(sheet, written).write(changes, labels=range(4), has_times=False)
    if level is not None:
        for name, ends in zip(("low", "high"), filling.intervals(level), strict=True):
            write(beside(path, name), ends)
    for number, drawn in enumerate(filling.draws(draws, seed) if draws else (), start=1):
        write(beside(path, str(number)), drawn)
    if errors := [own for own, cells in zip(jobs.errors, table.cells, strict=False) if cells.position in filled]:
        log.info(describe_errors(errors))
    if doubts := table.doubts(with_gaps=columns is None):
        log.info(f"Left as they are:{doubts}")
    if guarded := _count(written) - _count(filled):
        log.info(f"{guarded:,} cell(s) that a spreadsheet would run as a formula got an apostrophe in front.")
    log.info(
        "The filled values assume that cells are missing at random: why a cell is empty may depend on the rest of its "
        "row, but not on its own value."
    )
    return {"rows": len(table.x), "filled_cells": _count(written)}


def write_scores(jobs: Jobs, table: Table, path: Path) -> dict[str, Any]:
    found = jobs.scores(table)
    notes = found["odd_cells"].tolist() if suffix(path) in TYPED else list(map(as_text, found["odd_cells"]))
    added = {"score": found["score"].astype(float).round(4).tolist(), "odd_cells": notes}
    write_back(path, table.sheet, with_guards({}, table.sheet.grid, path), table.labels, added)
    if doubts := table.doubts():
        log.info(f"In {table.sheet.origin}:{doubts}")
    return {"rows": len(table.x), "rows_scoring_over_3": int((found["score"] > ODD_SCORE).sum())}


def write_samples(
    jobs: Jobs, path: Path, count: int, seed: int, given: Mapping[str, Any] | None = None, encoding: str = "utf-8"
) -> dict[str, Any]:
    texts, nearness = jobs.sample(count, seed, given)
    names = [column.name for column in jobs.columns]
    if suffix(path) not in TYPED:
        names = list(map(as_text, names))
        texts = [
            list(map(as_text, own)) if column.levels else own for own, column in zip(texts, jobs.columns, strict=True)
        ]
    labels = [position for position, column in enumerate(jobs.columns) if column.kind == "category"]
    NewTable(texts, names if jobs.schema.columns else None, encoding=encoding).write(path, labels)
    log.info("Samples are not private: a model can repeat what it was trained on.")
    if not nearness:
        log.info("To see how near they come to the training rows, name those with --data.")
    return {"rows": count} | nearness


def _count(patch: Patch) -> int:
    return sum(len(fill.rows) for fill in patch.values())


def _changes(sheet: Sheet, patch: Patch) -> NewTable:
    """Returns the table of changed cells, in the order of the file."""
    columns: list[list[Any]] = [[], [], [], []]
    for position, (rows, texts) in sorted(patch.items()):
        old = sheet.grid.columns[position].text.take(rows).to_pylist()
        for column, cells in zip(
            columns, (sheet.grid.lines[rows], [sheet.columns[position].name] * len(rows), old, texts), strict=True
        ):
            column.extend(cells)
    order = np.argsort(columns[0], kind="stable")
    texts = [[str(column[index]) for index in order] for column in columns]
    return NewTable(texts, ["row", "column", "old", "new"], encoding=sheet.grid.encoding)
