"""One training stage. The stage's script runs it alone, and a sweep runs several as a pack."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from iwae.base.files import write_bytes, write_text
from iwae.base.progress import log
from iwae.data.dataset import Data
from iwae.models import checkpoint
from iwae.pipeline.loading import load_run
from iwae.pipeline.paths import best_path, checkpoint_path
from iwae.pipeline.resume_files import SAVE_SECONDS, resume_file
from iwae.pipeline.stage import Stage, plan
from iwae.training.hooks import Hook
from iwae.training.loop import Training
from iwae.training.resuming import BestEpoch, Resume
from iwae.training.schedule import Schedule, make_stage
from iwae.training.settings import Settings


class TrainingStage:
    """Trains the plan `name` from the checkpoint `previous`. Its paths are relative to the working directory."""

    def __init__(self, stage: Stage, name: str, previous: str, data: Data) -> None:
        self.name, self.previous, planned = name, previous, plan(name)
        self.run = load_run(checkpoint_path(previous), planned["device"])
        settings, span = Settings(**planned["settings"]).imported(planned.get("own")), range(planned.get("span", 0))
        stages, nominal = [make_stage(planned["epochs"], planned["lr"])], [planned.get("nominal")]
        schedule = Schedule(stages, settings, self.run.epoch, planned["scheduler"], span, nominal)
        self.training = Training(self.run, data, schedule, planned["backend"])
        self.key = stage.key(self.training.backend)
        self.changes_objective = previous == "s8"  # so no earlier epoch may stand for this stage
        self.best = None
        if not data.schema.builtin and data.validation is not None:  # the paper analyses the last epoch
            self.best = BestEpoch(
                resume_file(f"{self.key}-best").absolute(), since=self.run.epoch * self.changes_objective
            )

    def attach(self, hooks: Sequence[Hook]) -> None:
        self.training.attach(hooks, Resume(resume_file(self.key).absolute(), SAVE_SECONDS, self.best))

    def write_outputs(self, curve: Path) -> None:
        checkpoint.save(self.run, best := checkpoint_path(self.name))
        if self.best is not None and self.best.path.exists():
            best = self.best.path
        elif self.best is not None and not self.changes_objective:  # no epoch of this stage was better
            best = best_path(self.previous)
        write_bytes(best_path(self.name), best.read_bytes())
        if self.best is not None and self.best.epoch not in (None, self.run.epoch):
            log.info(f"Epoch {self.best.epoch:,} of {self.run.epoch:,} has the best validation bound so far.")
        self._write_curve(curve)

    def _write_curve(self, path: Path) -> None:
        text, epochs = io.StringIO(), self.training.schedule.epochs
        writer = csv.DictWriter(text, self.run.metric_names, lineterminator="\n")
        writer.writeheader()
        # A stage of no epochs repeats the last row, because DVC cannot plot an empty file.
        for row in self.run.history[epochs.start : epochs.stop] or self.run.history[-1:]:
            writer.writerow(
                {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()}
            )
        write_text(path, text.getvalue())
