"""Reads and splits the data."""

from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.datafile import save_data
from iwae.data.readers.load import load_dataset
from iwae.pipeline.paths import PREPARED
from iwae.pipeline.stage import Stage, plan


def main(stage: Stage) -> None:
    settings = plan("prepare")
    data = load_dataset(Path(settings["path"]) if "path" in settings else settings["dataset"], **settings["options"])
    if data.test is None:
        raise IwaeError(
            "The data have no test split, and the pipeline scores one. Add one, or raise data.test_fraction."
        )
    data = data.limited_to(settings["sizes"])
    save_data(data, PREPARED)
    log.info(repr(data))
