"""Saving a run while it trains: its latest state, from which it resumes, and its best epoch."""

import copy
import math
import time
from pathlib import Path
from typing import Any

from torch import Tensor

from iwae.base.errors import DivergedError, IwaeError
from iwae.base.files import PathLike, check_writable
from iwae.base.progress import log
from iwae.base.tensorfile import write_tensors
from iwae.models import checkpoint
from iwae.models.run import Run
from iwae.training.hooks import Hook


class BestEpoch:
    """Holds the checkpoint of the epoch with the best `metric` in memory, until `write` is called."""

    def __init__(self, path: Path, metric: str = "validation_nll", maximise: bool = False, since: int = 0) -> None:
        """Only the epochs after `since` compete."""
        self.path, self.metric, self.sign, self.since = path, metric, -1 if maximise else 1, since
        self.lowest = math.inf
        self.epoch: int | None = None
        self.unwritten: tuple[dict[str, Any], dict[str, Tensor]] | None = None

    def start_from(self, run: Run) -> None:
        for row in run.history:
            self._improves(row)

    def consider(self, run: Run) -> None:
        if run.history and not run.position.batch and self._improves(run.history[-1]):
            header, tensors = checkpoint.contents(run)
            header = copy.deepcopy(header | {"history": None}) | {"history": list(run.history)}
            self.unwritten = header, {name: own.detach().clone() for name, own in tensors.items()}

    def write(self) -> None:
        if self.unwritten is not None:
            write_tensors(self.path, "checkpoint", *self.unwritten)
            self.unwritten = None

    def _improves(self, row: dict[str, float]) -> bool:
        value = self.sign * row.get(self.metric, math.nan)
        if improves := row["epoch"] > self.since and value < self.lowest:
            self.lowest, self.epoch = value, int(row["epoch"])
        return improves


class Resume(Hook):
    """Goes on from the file if it exists. Saves to it by the clock, when training is stopped, and at the end."""

    def __init__(self, path: PathLike, seconds: float = 20.0, best: BestEpoch | None = None) -> None:
        self.path, self.seconds, self.best, self.last_saved = Path(path), seconds, best, time.monotonic()

    def restore(self, run: Run) -> None:
        if self.path.exists():
            try:
                run.resume_from(checkpoint.load(self.path, run.model))
            except IwaeError as error:
                raise IwaeError(f"{error} Deleting it loses only the work since this training began.") from None
            log.info(f"Resuming at step {run.step:,}, after {run.epoch:,} finished epochs.")

    def save(self, run: Run) -> None:
        self.save_best()  # first, so that no resume starts after a best epoch that was never written
        checkpoint.save(run, self.path)
        self.last_saved = time.monotonic()

    def save_best(self) -> None:
        if self.best is not None:
            self.best.write()

    def before_training(self, run: Run) -> None:
        check_writable(self.path)
        if self.best is not None:
            self.best.start_from(run)

    def after_epoch(self, run: Run) -> None:
        if self.best is not None:
            self.best.consider(run)

    def on_tick(self, run: Run) -> None:
        if time.monotonic() - self.last_saved >= self.seconds:
            self.save(run)

    def after_training(self, run: Run) -> None:
        self.save(run)

    def on_stop(self, run: Run, error: BaseException) -> None:
        if isinstance(error, DivergedError):
            self.save_best()
            return
        if self.best is not None:  # another hook may have failed before this one had its turn
            self.best.consider(run)
        self.save(run)
