"""Scores how odd each of the table's rows is."""

from pathlib import Path
from typing import Any

from iwae.pipeline.stage import Settings, Stage
from iwae.pipeline.table_jobs import run_job


def job(jobs: Any, table: Any, data: Any, folder: Path, settings: Settings) -> dict[str, Any]:
    from iwae.tables.outputs import write_scores

    return write_scores(jobs, table, folder / "scores.csv")


def main(stage: Stage) -> None:
    run_job(stage, job)
