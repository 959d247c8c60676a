"""Fills the table's gaps, and measures the filling on hidden validation cells."""

from pathlib import Path
from typing import Any

from iwae.pipeline.stage import Settings, Stage
from iwae.pipeline.table_jobs import run_job


def job(jobs: Any, table: Any, data: Any, folder: Path, settings: Settings) -> dict[str, Any]:
    from iwae.tables.outputs import write_filled

    seed = settings["seed"]
    counts = write_filled(jobs, table, folder / "filled.csv", settings["level"], settings["draws"], seed)
    if data.validation is None:
        return counts
    return counts | jobs.filler.quality(data.validation.observed(), jobs.train, seed)


def main(stage: Stage) -> None:
    run_job(stage, job)
