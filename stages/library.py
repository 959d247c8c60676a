"""Fingerprints the code that each stage imports, so that only a real edit to it reruns the stage."""

from iwae.base.files import write_text
from iwae.pipeline.fingerprints import Fingerprints, stage_names
from iwae.pipeline.stage import Stage


def main(stage: Stage) -> None:
    fingerprints = Fingerprints(stage.params)
    for name in stage_names():
        write_text(f"data/code/{name}", fingerprints.of(name))
    fingerprints.sources.save()
