"""What the three stages for a table share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iwae.base.files import write_text
from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, plan

if TYPE_CHECKING:
    from iwae.data.splits import Data
    from iwae.tables.jobs import Jobs


def run_job(stage: Stage, job: Callable[["Jobs", "Data", Path, Settings], dict[str, Any]]) -> None:
    """The job writes into the folder that it is given, and returns its metrics."""
    folder = MAIN.metrics / "table" / stage.name

    def run(stage: Stage, settings: Settings) -> dict[str, Any]:
        from iwae.tables.jobs import Jobs
        from stages.common.loading import load_inputs

        trained, data = load_inputs(MAIN.trained, settings["device"])
        return job(Jobs.for_splits(trained, data), data, folder, settings)

    if not plan(stage.name):
        write_text(
            folder / "off.txt", "This stage runs when data.path is a table. See table.jobs in params.yaml.\n"
        )  # DVC warns of an empty folder
    run_if_on(stage, run)
