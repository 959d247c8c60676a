"""One training stage: `train NAME PREVIOUS`."""

import csv
import io
from pathlib import Path

from iwae.core import checkpoint
from iwae.core.errors import IwaeError
from iwae.core.files import write_text
from iwae.core.progress import log
from iwae.core.run import Run
from iwae.training import recipes
from iwae.training.backends import choose_training_backend
from iwae.training.course import Course
from iwae.training.feeds import Loading, make_feed
from iwae.training.hooks import SaveForResume, ShowProgress
from iwae.training.loop import train
from iwae.training.monitor import EpochMonitor
from iwae.training.settings import Settings
from stages.common.branch import checkpoint_path
from stages.common.loading import load_inputs
from stages.common.resume import SAVE_SECONDS, release, resume_file
from stages.common.runner import Stage, plan, run_stage


def train_stage(stage: Stage, name: str, previous: str, curve: Path) -> None:
    planned = plan(name)
    run, data = load_inputs(checkpoint_path(previous), planned["device"])
    release(checkpoint_path(previous))
    settings = Settings(**planned["settings"])
    stages = [recipes.Stage(planned["epochs"], planned["lr"])]
    course = Course(stages, settings, run.epoch, planned["scheduler"], span=range(planned.get("span", 0)))
    feed = make_feed(data.train, run.model, settings, Loading())
    backend = choose_training_backend(planned["backend"], run.model, feed, settings)

    saver = SaveForResume(resume_file(stage.key(backend)), SAVE_SECONDS)
    _resume(run, Path(saver.path))
    train(run, feed, course, EpochMonitor(run.model, data, settings.batch_size), backend, [saver, ShowProgress(name)])
    saver.save(run)
    checkpoint.save(run, checkpoint_path(name))
    _write_curve(curve, run, course.epochs)


def _resume(run: Run, path: Path) -> None:
    if path.exists():
        try:
            run.resume_from(checkpoint.load(path, run.model))
        except IwaeError as error:
            raise IwaeError(f"{error} Deleting this resume file restarts only the present stage.") from None
        log.info(f"Resuming at step {run.step:,}, after {run.epoch:,} finished epochs.")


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
    train_stage(stage, name, previous, Path(f"metrics/curves/{name}.csv"))


if __name__ == "__main__":
    run_stage(__file__, main)
