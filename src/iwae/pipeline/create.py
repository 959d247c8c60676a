"""`iwae init`: a git and DVC project that runs the pipeline from the installed library."""

import getpass
import shlex
import shutil
import sys
from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.files import write_text
from iwae.base.progress import log
from iwae.pipeline.commands import DVC, run
from iwae.pipeline.paths import TEMPLATE

COPIED = ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore", "data/builtin.txt", "networks/example.py")
README = """\
# An iwae project

    dvc repro                    # train, evaluate, prune, and write metrics/report.html
    git add -A && git commit     # make these results the baseline
    dvc exp run -S k=50          # rerun only what the change affects
    dvc metrics diff

`params.yaml` holds the settings. For your own data, put them in `data/own/`, which git ignores, and set `data.path`.
Your own networks go in `networks/`. The pipeline needs the `iwae` package installed.
"""


def create_project(folder: Path) -> None:
    files = {name: (TEMPLATE / name).read_text() for name in COPIED} | {"README.md": README}
    if folder.exists() and not folder.is_dir():
        raise IwaeError(f"{folder} is a file. Give the path of a new or an empty folder.")
    # DVC would delete whatever lies where a stage's output goes.
    reserved = [*files, ".dvc", ".iwae/bin", "dvc.lock", "metrics"]
    reserved += [f"data/{name}" for name in ("code", "plan", "checkpoints", "results", "prepared.safetensors")]
    if taken := [name for name in reserved if (folder / name).exists() or (folder / name).is_symlink()]:
        raise IwaeError(f"{folder} already holds {', '.join(taken)}, and init never overwrites. Choose another folder.")
    if shutil.which("git") is None:
        raise IwaeError("git is not installed, and DVC needs it. Install git, and run this again.")

    for name, text in files.items():
        write_text(folder / name, text)
    (folder / "data/own").mkdir(exist_ok=True)
    point_at_this_python(folder)
    if not (folder / ".git").exists():
        run(folder, "git", "init", "--quiet")
    _ensure_identity(folder)
    run(folder, *DVC, "init", "--quiet")
    for option in ("core.analytics", "core.check_update"):
        run(folder, *DVC, "config", option, "false")
    run(folder, "git", "add", "--", *files, ".dvc")
    run(folder, "git", "commit", "--quiet", "--message", "Start an iwae project", "--", *files, ".dvc")


def point_at_this_python(folder: Path) -> None:
    """Writes a `python` for the project's stages, so that they run without an activated environment.

    Git ignores the file; a clone uses its own `python`.
    """
    launcher, python = folder / ".iwae/bin/python", shlex.quote(sys.executable)
    fallback = 'PATH="${PATH#*:}" exec python "$@"'
    write_text(launcher, f'#!/bin/sh\n[ -x {python} ] && exec {python} "$@"\n{fallback}\n')
    launcher.chmod(0o755)


def _ensure_identity(folder: Path) -> None:
    """DVC's experiments are commits, so they need one."""
    for key, suffix in (("user.name", ""), ("user.email", "@localhost")):
        if not run(folder, "git", "config", key, check=False):
            run(folder, "git", "config", key, getpass.getuser() + suffix)
            log.info(f"Git has no {key}, so this project uses {getpass.getuser()}{suffix}. Change it with git config.")
