"""A folder that keeps a run: its last and best checkpoints, log, settings and plots."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from iwae.base.csv_files import write_table
from iwae.base.errors import DivergedError, IwaeError
from iwae.base.files import PathLike, read_json, same_file, write_bytes, write_error, write_json
from iwae.base.import_paths import label
from iwae.base.progress import log
from iwae.base.tensorfile import read_tensors
from iwae.base.validation import check_choice
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.models.run import Run
from iwae.training.hooks import describe_row
from iwae.training.resuming import BestEpoch, Resume

MANIFEST = ".written.json"
LAST, LOCK = "last.safetensors", ".lock"
COUNTERS = ("epoch", "step", "k")
SECONDS_BETWEEN_PLOTS = 60
# Recipes chose these otherwise up to format 2. A folder from then keeps its own, under this key of its `hook_state`.
CHANGED_DEFAULTS = ("batch_size", "warmup_steps", "weight_decay", "clip_spikes", "resample", "kl_weight")
OWN_DEFAULTS = "defaults"


class RunFolder:
    """A folder that keeps a run. Pass it to `fit` as `folder`, and training resumes from its last checkpoint.

    Args:
        path: Where it lies.
        best: The column of the history that picks `best.safetensors`. By default `validation_nll`.
        maximise: Whether a higher value of that column is better.
        fresh: First delete what an earlier run wrote here, and nothing else.
        save: If false, nothing is written.
        load: If false, training does not resume.
    """

    def __init__(
        self,
        path: PathLike,
        *,
        best: str | None = None,
        maximise: bool = False,
        fresh: bool = False,
        save: bool = True,
        load: bool = True,
    ) -> None:
        if fresh and not save:
            raise IwaeError(
                "fresh deletes the earlier run, and save=False would keep nothing in its place. Use load=False."
            )
        self.path, self.best, self.maximise = Path(path), best, maximise
        self.fresh, self.save, self.load = fresh, save, load
        self._lock = FileLock(self.path / LOCK, timeout=0)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The operating system holds the lock, so it ends with the process, however that ends."""
        if not self.save or self._lock.is_locked:
            yield
            return
        new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise IwaeError(f"Another run is training in {self.path}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise write_error(self.path, error) from None
        try:
            yield
        finally:
            with suppress(OSError):
                (self.path / LOCK).unlink()
                if new:
                    self.path.rmdir()  # if the run was refused, and so wrote nothing
            self._lock.release()

    def owns(self, path: PathLike) -> bool:
        """Whether a run wrote this file, and so may replace or delete it."""
        return any(same_file(self.path / name, path) for name in self._written())

    def file(self, name: str) -> Path:
        """A path in the folder for an output of your own, which `fresh` will delete too."""
        written, path = self._written(), self.path / name
        if not path.resolve().is_relative_to(self.path.resolve()) or path.resolve() == self.path.resolve():
            raise IwaeError(f"{name} does not lie inside the run folder {self.path}. Give a relative name.")
        if name not in written:
            if path.exists():
                raise IwaeError(f"{path} exists, and no run wrote it. Move it away, or choose another folder.")
            self.claim(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def own_defaults(self) -> dict[str, Any]:
        """Returns the settings with which a run of an earlier release goes on, where the call leaves them open."""
        if self.fresh or not self.load or not (self.path / LAST).exists():
            return {}
        with suppress(IwaeError):  # resuming says what is wrong with the file
            stored = read_tensors(self.path / LAST, "checkpoint")[0]
            old = {name: stored["settings"].get(name) for name in CHANGED_DEFAULTS if stored["format"] < 3}
            return stored["hook_state"].get(OWN_DEFAULTS, old)
        return {}

    def claim(self, name: str) -> None:
        write_json(self.path / MANIFEST, [*self._written(), name])

    def clear(self) -> None:
        for name in self._written():
            path = self.path / name
            if path.parent.resolve().is_relative_to(self.path.resolve()) and not path.is_dir():
                path.unlink(missing_ok=True)
                for parent in list(Path(name).parents)[:-1]:
                    with suppress(OSError):  # it holds other files
                        (self.path / parent).rmdir()
        (self.path / MANIFEST).unlink(missing_ok=True)

    def _written(self) -> list[str]:
        return read_json(self.path / MANIFEST) if (self.path / MANIFEST).exists() else []


class KeepInFolder(Resume):
    """The hook that writes a run folder, and resumes from it."""

    def __init__(self, folder: RunFolder, data: Data) -> None:
        super().__init__(folder.path / LAST)
        self.folder, self.data_hash = folder, data.train.content_hash() if isinstance(data.train, Split) else None
        self.handler: logging.Handler = logging.NullHandler()
        self.next_plot = time.monotonic() + SECONDS_BETWEEN_PLOTS

    def restore(self, run: Run) -> None:
        folder = self.folder
        if folder.best is not None:
            check_choice("best", folder.best, [name for name in run.metric_names if name not in COUNTERS])
        self.metric = folder.best or ("validation_nll" if "validation_nll" in run.metric_names else None)
        if folder.fresh:
            folder.clear()
        if self.path.exists() and folder.load:
            self._check_same_run(run)
            super().restore(run)
            run.hook_state |= {OWN_DEFAULTS: own} if (own := folder.own_defaults()) else {}
        elif self.path.exists() and folder.save:
            raise IwaeError(f"{folder.path} holds a run that load=False would overwrite. Start afresh with fresh=True.")

    def _check_same_run(self, run: Run) -> None:
        stored = read_tensors(self.path, "checkpoint")[0]
        was = stored["settings"]
        changes = [f"{name} was {label(was.get(name))}" for name, now in run.settings.items() if was.get(name) != now]
        design = run.model.architecture
        if stored["architecture"] != (
            design if stored["format"] > 1 else {key: design.get(key) for key in stored["architecture"]}
        ):
            changes.append("the networks were different")
        if (
            stored["hook_state"].get("data") != self.data_hash
            or stored["data"]["likelihood"] != run.model.schema.likelihood
            or tuple(stored["data"].get("class_sizes") or ()) != (run.model.schema.class_sizes or ())
        ):
            changes.append("the data were different")
        if changes:
            raise IwaeError(
                f"{self.folder.path} holds a run with other settings: {'; '.join(changes)}. "
                "Use the same ones to resume it, choose another folder, or start afresh (fresh=True, or --fresh)."
            )

    def before_training(self, run: Run) -> None:
        folder, parameters = self.folder, run.model.count_parameters(trainable=True)
        if not folder.save:
            return
        _, log_file = folder.file(LAST), folder.file("log.txt")
        if self.metric is not None:
            self.best = BestEpoch(folder.file("best.safetensors"), self.metric, folder.maximise)
        super().before_training(run)
        run.hook_state["data"] = self.data_hash
        settings = run.settings | run.schedule | {"best": self.metric, "trainable_parameters": parameters}
        write_json(folder.file("settings.json"), settings | {"architecture": run.model.architecture})
        self.handler = logging.FileHandler(log_file, encoding="utf-8")
        self.handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(self.handler)
        log.info(f"The model has {parameters:,} trainable parameters. The run is kept in {folder.path}.")

    def save(self, run: Run) -> None:
        if self.folder.save:
            super().save(run)
        if self.folder.save and run.history:
            self._write_history(run)
            if time.monotonic() >= self.next_plot:
                self._write_plots(run)
                self.next_plot = time.monotonic() + SECONDS_BETWEEN_PLOTS

    def after_epoch(self, run: Run) -> None:
        self.handler.emit(logging.makeLogRecord({"msg": describe_row(run.history[-1])}))
        super().after_epoch(run)

    def after_training(self, run: Run) -> None:
        self.next_plot = 0.0
        self.save(run)
        self._close()

    def on_stop(self, run: Run, error: BaseException) -> None:
        try:
            self.next_plot = math.inf
            super().on_stop(run, error)
            if self.folder.save and not isinstance(error, DivergedError):
                log.info(f"Stopped at step {run.step:,}, and saved. The same call resumes from there.")
        finally:
            self._close()

    def _write_history(self, run: Run) -> None:
        names = run.metric_names
        write_table(self.folder.file("history.csv"), names, ([row.get(name) for name in names] for row in run.history))

    def _write_plots(self, run: Run) -> None:
        from iwae.base.plotting import as_png, styled  # Matplotlib is slow to import
        from iwae.runs.curves import curves, paired_bounds

        losses = paired_bounds(run.history)
        plots = {"loss": (losses, "NLL bound (nats)")}
        plots |= {name: ({name: name}, name) for name in run.metric_names if name not in (*COUNTERS, *losses)}
        with styled():
            for name, (series, title) in plots.items():
                write_bytes(self.folder.file(f"plots/{name}.png"), as_png(curves(run.history, series, title)))

    def _close(self) -> None:
        log.removeHandler(self.handler)
        self.handler.close()
