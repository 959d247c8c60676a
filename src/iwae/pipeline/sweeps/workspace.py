"""The project that a sweep runs in, at one commit, and running its cells in clones."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML

from iwae.base.errors import IwaeError
from iwae.base.files import write_text
from iwae.pipeline.commands import DVC, environment, run
from iwae.pipeline.sweeps.grid import Cell


@dataclass(frozen=True)
class Workspace:
    root: Path
    commit: str
    cache: str

    @classmethod
    def here(cls) -> "Workspace":
        root = Path.cwd()
        if not all((root / name).exists() for name in ("dvc.yaml", "params.yaml", ".git")):
            raise IwaeError("A sweep runs at the root of an iwae project. Go there, or make one with iwae init.")
        return cls(root, run(root, "git", "rev-parse", "HEAD"), run(root, *DVC, "cache", "dir"))

    def check_committed(self, cells: Sequence[Cell]) -> None:
        own = {file for cell in cells for file in cell.own_files if file.is_relative_to(self.root.resolve())}
        if changed := run(
            self.root, "git", "status", "--short", "--", "dvc.yaml", "params.yaml", "src", "stages", *own
        ):
            raise IwaeError(
                f"A sweep runs the last commit, and these files differ from it. Commit or undo them:\n{changed}"
            )

    @property
    def folder(self) -> Path:
        return self.root / ".iwae/sweeps"

    def log(self, cell: Cell) -> Path:
        return self.folder / f"logs/{cell.key}.log"

    def finished(self) -> dict[str, str]:
        """Each finished cell's commit, by its key. DVC's experiment refs are the only record."""
        refs = run(self.root, "git", "for-each-ref", "--format=%(refname) %(objectname)", "refs/exps")
        return {name[-10:]: commit for name, commit in map(str.split, refs.splitlines())}

    def metrics(self, commit: str, name: str) -> dict[str, Any]:
        return json.loads(run(self.root, "git", "show", f"{commit}:metrics/{name}.json"))

    def run_cell(self, cell: Cell, threads: int, targets: Sequence[str] = ()) -> None:
        """Runs the whole pipeline and publishes the experiment or, given targets, only fills the shared cache."""
        with self._logged(self.log(cell)) as log, self._clone(cell) as clone:
            command = [*DVC, "exp", "run", "--name", cell.experiment, *(f"-S{a}" for a in cell.arguments), *targets]
            if self._succeeds(command, clone, threads, log) and not targets:
                # Plain git, because `dvc exp push` exits with 0 when it has pushed nothing.
                ref = f"refs/exps/{self.commit[:2]}/{self.commit[2:]}/{cell.experiment}"
                run(clone, "git", "push", "--quiet", "--no-verify", "origin", f"{ref}:{ref}")

    def train_packed(self, cells: Sequence[Cell], threads: int) -> None:
        """Puts the cells' training stages into DVC's run cache. Their own runs train whatever this has not."""
        with self._logged(self.folder / f"logs/pack-{cells[0].key}.log") as log, ExitStack() as stack:
            clones = [stack.enter_context(self._clone(cell)) for cell in cells]
            for cell, clone in zip(cells, clones, strict=True):
                YAML(typ="safe", pure=True).dump(cell.params, clone / "params.yaml")
                self._succeeds([*DVC, "repro", "--quiet", "init"], clone, threads, log)
                self._restore_from_cache(clone, threads)
            command = [sys.executable, "-m", "iwae.pipeline.sweeps.pack_training", *map(str, clones)]
            path = [str(clones[0] / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
            self._succeeds(command, clones[0], threads, log, PYTHONPATH=os.pathsep.join(path))

    def _restore_from_cache(self, clone: Path, threads: int) -> None:
        """Restores finished stages from DVC's run cache, and runs none.

        DVC has no command for only that. So its Python is one that fails, at the first stage that it must run.
        """
        write_text(launcher := clone / ".iwae/bin/python", "#!/bin/sh\nexit 1\n")
        launcher.chmod(0o755)
        stages = [f"train@s{number}" for number in range(1, 9)]
        self._succeeds([*DVC, "repro", "--quiet", "--single-item", *stages], clone, threads, subprocess.DEVNULL)
        launcher.unlink()

    def _succeeds(self, command: Sequence[str], clone: Path, threads: int, log: TextIO | int, **more: str) -> bool:
        variables = environment(OMP_NUM_THREADS=str(threads), DVC_SITE_CACHE_DIR=str(clone / ".iwae/site"), **more)
        variables.setdefault("IWAE_RESUME_DIR", str(self.root / ".iwae/resume"))  # which outlives the clone
        result = subprocess.run(command, cwd=clone, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return result.returncode == 0

    @contextmanager
    def _logged(self, path: Path) -> Iterator[TextIO]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", buffering=1) as log:
            try:
                yield log
            except (IwaeError, OSError) as error:
                print(f"Error: {error}", file=log)

    @contextmanager
    def _clone(self, cell: Cell) -> Iterator[Path]:
        """Makes a new clone for each attempt, since a kill leaves DVC's locks and a detached HEAD behind."""
        for stale in self.folder.glob(f"clone-{cell.key}-*"):
            shutil.rmtree(stale, ignore_errors=True)
        with tempfile.TemporaryDirectory(
            prefix=f"clone-{cell.key}-", dir=self.folder, ignore_cleanup_errors=True
        ) as name:
            clone = Path(name)
            run(self.root, "git", "clone", "--quiet", "--shared", "--no-checkout", ".", clone)
            run(clone, "git", "checkout", "--quiet", "-B", "sweep", self.commit)
            for key in ("user.name", "user.email"):
                run(clone, "git", "config", key, run(self.root, "git", "config", key, check=False) or "iwae")
            (clone / ".dvc/config.local").write_text(f'[cache]\n    dir = "{self.cache}"\n')
            data = Path(cell.plans["prepare"].get("path", "."))
            if not (clone / data).exists():  # git ignores the user's data
                (clone / data).parent.mkdir(parents=True, exist_ok=True)
                (clone / data).symlink_to((self.root / data).resolve())
            yield clone


@dataclass(frozen=True)
class Job:
    """Cells that share training stages, or that are packed. They run one after another."""

    workspace: Workspace
    cells: list[Cell]
    threads: int
    packed: bool = False

    def __call__(self) -> None:
        if self.packed:
            finished = self.workspace.finished()
            if waiting := [cell for cell in self.cells if cell.key not in finished]:
                self.workspace.train_packed(waiting, self.threads)
        for cell in self.cells:
            if cell.key not in self.workspace.finished():
                self.workspace.run_cell(cell, self.threads)

    def checkpoint(self) -> Any:
        """submitit calls this when Slurm pre-empts the job or its time is up, and requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
