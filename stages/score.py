"""Scores how odd each of the table's rows is."""

from pathlib import Path
from typing import Any

from stages.common.optional import Settings
from stages.common.runner import run_stage
from stages.table_jobs import run_job


def job(jobs: Any, data: Any, folder: Path, settings: Settings) -> dict[str, Any]:
    from iwae.tables.outputs import write_scores

    return write_scores(jobs, jobs.read(Path(settings["path"])), folder / "scores.csv")


if __name__ == "__main__":
    run_stage(__file__, lambda stage: run_job(stage, job))
