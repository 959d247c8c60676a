"""Recovering from lock files that a kill cut short, since DVC rewrites them in place. `make repro` runs this first."""

import json
from pathlib import Path

from dvc.lock import make_lock
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from ruamel.yaml import YAML, YAMLError
from voluptuous import Invalid

from iwae.base.progress import log


def recover(project: Path) -> None:
    _set_aside_if_damaged(project / "dvc.lock")
    _remove_if_damaged(project / ".dvc/tmp/rwlock")


def _set_aside_if_damaged(lock: Path) -> None:
    try:
        if lock.exists():
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
    except (YAMLError, Invalid):
        (kept := lock.parent / ".iwae/damaged.lock").parent.mkdir(exist_ok=True)
        lock.replace(kept)
        log.info(f"{lock} was damaged, and is now {kept}. Finished stages will come from DVC's run cache.")


def _remove_if_damaged(claims: Path) -> None:
    """It only lists the files that running commands use."""
    if claims.exists():
        with make_lock(str(claims.with_suffix(".lock"))):  # DVC holds this while it writes
            try:
                json.loads(claims.read_bytes())
            except ValueError:
                claims.unlink()
                log.info(f"{claims} was damaged, and is removed. DVC will make a new one.")


if __name__ == "__main__":
    recover(Path())
