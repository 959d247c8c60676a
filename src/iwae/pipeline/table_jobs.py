"""What the three stages for a table share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from iwae.base.files import write_text
from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, plan, run_if_on


def run_job(stage: Stage, job: Callable[[Any, Any, Any, Path, Settings], dict[str, Any]]) -> None:
    """Runs one of a table's three stages.

    The job gets the model's `Jobs`, the table, the data, the output folder and its plan, and returns its metrics.
    """
    folder = MAIN.metrics / "table" / stage.name

    def run(_: Stage, settings: Settings) -> dict[str, Any]:
        from iwae.pipeline.loading import load_run, prepared_data
        from iwae.tables.jobs import Jobs

        data = prepared_data()
        jobs = Jobs.for_splits(load_run(MAIN.trained, settings["device"]), data)
        jobs.change_rules(table := jobs.read(Path(settings["path"])), settings["rules"], settings["no_rules"])
        return job(jobs, table, data, folder, settings)

    if not plan(stage.name):  # DVC warns of an empty folder
        write_text(folder / "off.txt", "This stage runs when data.path is a table. See table.jobs in params.yaml.\n")
    run_if_on(stage, stage.name, run)
