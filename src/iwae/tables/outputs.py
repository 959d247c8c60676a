"""The three jobs from file to file, as the commands and the stages do them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from iwae.base.progress import log
from iwae.tables import frames
from iwae.tables.jobs import Jobs
from iwae.tables.table import Table
from iwae.tables.writing import write_back, write_frame


def beside(path: Path, addition: str) -> Path:
    return path.with_stem(f"{path.stem}_{addition}")


def write_filled(jobs: Jobs, table: Table, path: Path, level: float | None, draws: int, seed: int) -> dict[str, Any]:
    write_back(path, table, jobs.filled(table))
    if level is not None:
        for name, values in zip(("low", "high"), jobs.intervals(table, level), strict=True):
            write_back(beside(path, name), table, values)
    for number, values in enumerate(jobs.draws(table, draws, seed) if draws else (), start=1):
        write_back(beside(path, str(number)), table, values)
    log.info(
        "The filled values assume that cells are missing at random: why a cell is empty may depend on the rest of its "
        "row, but not on its own value."
    )
    return {"rows": len(table.x), "filled_cells": int(sum(np.isnan(values).sum() for values in table.values))}


def write_scores(jobs: Jobs, table: Table, path: Path) -> dict[str, Any]:
    scores = jobs.scores(table.x)
    write_back(path, table, more=scores | {"score": scores["score"].astype(float).round(4)})
    return {"rows": len(table.x), "rows_scoring_over_3": int((scores["score"] > 3).sum())}


def write_samples(
    jobs: Jobs, path: Path, count: int, seed: int, given: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    values, nearness = jobs.sample(count, seed, given)
    as_text, named = path.suffix.lower() in (".csv", ".tsv"), jobs.schema.columns is not None
    frame = frames.sampled_frame(values, jobs.columns, as_text=as_text)
    write_frame(path, frame, header=named)
    log.info("Samples are not private: a model can repeat what it was trained on.")
    if not nearness:
        log.info("To see how near they come to the training rows, name those with --data.")
    return {"rows": count} | nearness
