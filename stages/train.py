"""One training stage: `train NAME PREVIOUS`."""

import csv
import io
import os
import sys
from pathlib import Path

from iwae.base.files import write_text
from iwae.data.splits import Data
from iwae.models import checkpoint
from iwae.models.run import Run
from iwae.training import recipes
from iwae.training.course import Course
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training
from iwae.training.resuming import Resume
from iwae.training.settings import Settings
from iwae.training.verdict import Verdict
from stages.common.branch import checkpoint_path
from stages.common.loading import import_own_code, load_run, prepared_data
from stages.common.resume import SAVE_SECONDS, release, resume_file
from stages.common.runner import Stage, plan, run_stage


def planned_training(name: str, previous: str, data: Data) -> Training:
    planned = plan(name)
    run = load_run(checkpoint_path(previous), planned["device"])
    import_own_code(planned)
    stages, settings = [recipes.Stage(planned["epochs"], planned["lr"])], Settings(**planned["settings"]).imported()
    span = range(planned.get("span", 0))
    course = Course(stages, settings, run.epoch, planned["scheduler"], span, planned.get("nominal"))
    return Training(run, data, course, planned["backend"])


def train_stage(stage: Stage, name: str, previous: str, curve: Path) -> None:
    data = prepared_data()
    training = planned_training(name, previous, data)
    release(checkpoint_path(previous))
    hooks = [ShowProgress(name), *[Verdict(data)] * (name == "s8" or previous == "s8")]
    run = training.train(hooks, Resume(resume_file(stage.key(training.backend)), SAVE_SECONDS))
    checkpoint.save(run, checkpoint_path(name))
    _write_curve(curve, run, training.course.epochs)


def _write_curve(path: Path, run: Run, epochs: range) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, run.metric_names, lineterminator="\n")
    writer.writeheader()
    # A stage of no epochs repeats the last row, because DVC cannot plot an empty file.
    for row in run.history[epochs.start : epochs.stop] or run.history[-1:]:
        writer.writerow({name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()})
    write_text(path, text.getvalue())


def main(stage: Stage) -> None:
    name, previous = stage.arguments
    if os.environ.get("IWAE_LEAVE_TO_PACK"):  # a sweep is asking how far DVC's cache reaches
        sys.exit(f"{name} is left to the pack.")
    train_stage(stage, name, previous, Path(f"metrics/curves/{name}.csv"))


if __name__ == "__main__":
    run_stage(__file__, main)
