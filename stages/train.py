"""One training stage: `train NAME PREVIOUS`."""

from pathlib import Path

from iwae.pipeline.loading import prepared_data
from iwae.pipeline.resume_files import release
from iwae.pipeline.stage import Stage
from iwae.pipeline.training import TrainingStage
from iwae.training.diagnosis import Diagnose
from iwae.training.hooks import ShowProgress
from iwae.training.loop import train_together


def train_stage(stage: Stage, name: str, previous: str, curve: Path) -> None:
    data = prepared_data()
    own = TrainingStage(stage, name, previous, data)
    release(previous)
    own.attach([ShowProgress(name), *[Diagnose(data)] * ("s8" in (name, previous))])
    train_together([own.training])
    own.write_outputs(curve)


def main(stage: Stage) -> None:
    name, previous = stage.arguments
    train_stage(stage, name, previous, Path(f"metrics/curves/{name}.csv"))
