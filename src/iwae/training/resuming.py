"""Resuming a run from a file. The pipeline's stages, run folders and `iwae legacy` all do it with this hook."""

import time
from pathlib import Path

from iwae.base.errors import DivergedError, IwaeError
from iwae.base.files import PathLike, check_writable
from iwae.base.progress import log
from iwae.models import checkpoint
from iwae.models.run import Run
from iwae.training.hooks import Hook


class Resume(Hook):
    """Goes on from the file if it exists. Saves to it by the clock, when training is stopped, and at the end."""

    def __init__(self, path: PathLike, seconds: float = 20.0) -> None:
        self.path, self.seconds, self.last_saved = Path(path), seconds, time.monotonic()

    def restore(self, run: Run) -> None:
        if self.path.exists():
            try:
                run.resume_from(checkpoint.load(self.path, run.model))
            except IwaeError as error:
                raise IwaeError(f"{error} Deleting it loses only the work since this training began.") from None
            log.info(f"Resuming at step {run.step:,}, after {run.epoch:,} finished epochs.")

    def save(self, run: Run) -> None:
        checkpoint.save(run, self.path)
        self.last_saved = time.monotonic()

    def before_training(self, run: Run) -> None:
        check_writable(self.path)

    def on_tick(self, run: Run) -> None:
        if time.monotonic() - self.last_saved >= self.seconds:
            self.save(run)

    def after_training(self, run: Run) -> None:
        self.save(run)

    def on_stop(self, run: Run, error: BaseException) -> None:
        if not isinstance(error, DivergedError):
            self.save(run)
