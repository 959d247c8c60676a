"""Draws new rows for the table."""

from pathlib import Path
from typing import Any

from iwae.pipeline.stage import Settings, Stage
from iwae.pipeline.table_jobs import run_job


def job(jobs: Any, table: Any, data: Any, folder: Path, settings: Settings) -> dict[str, Any]:
    from iwae.tables.outputs import write_samples

    return write_samples(jobs, folder / "samples.csv", settings["count"], settings["seed"], settings["given"])


def main(stage: Stage) -> None:
    run_job(stage, job)
