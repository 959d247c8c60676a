"""Recovering from the files of DVC that a kill cut short. `make repro` runs this first."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.lock import make_lock
from dvc.repo import Repo
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from ruamel.yaml import YAML, YAMLError
from voluptuous import Invalid

from iwae.base.progress import log


def recover(project: Path) -> None:
    _set_aside_if_damaged(project / "dvc.lock")
    _remove_if_damaged(project / ".dvc/tmp/rwlock")
    _remove_unfinished_run_cache_entries(project)


def _set_aside_if_damaged(lock: Path) -> None:
    try:
        if lock.exists():
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
    except (YAMLError, Invalid):
        (kept := lock.parent / ".iwae/damaged.lock").parent.mkdir(exist_ok=True)
        lock.replace(kept)
        log.info(f"{lock} was damaged, and is now {kept}. Finished stages will come from DVC's run cache.")


def _remove_if_damaged(claims: Path) -> None:
    """Deletes a damaged file of DVC's, which only lists the files that running commands use."""
    if claims.exists():
        with make_lock(str(claims.with_suffix(".lock"))):  # DVC holds this while it writes
            try:
                json.loads(claims.read_bytes())
            except ValueError:
                claims.unlink()
                log.info(f"{claims} was damaged, and is removed. DVC will make a new one.")


def _remove_unfinished_run_cache_entries(project: Path) -> None:
    """DVC makes an entry's folder before its file, and fails on a folder without one."""
    with suppress(DvcException), Repo(str(project)) as repo:  # the next DVC command reports such an error itself
        for entry in filter(_is_unfinished, Path(repo.stage_cache.cache_dir).glob("*/*/")):
            with repo.lock:  # a running DVC holds this until the entry is whole
                if _is_unfinished(entry):
                    shutil.rmtree(entry)
                    log.info(f"{entry} was unfinished, and is removed. Its stage may run again.")


def _is_unfinished(entry: Path) -> bool:
    return all(file.suffix == ".tmp" for file in entry.iterdir())


if __name__ == "__main__":
    recover(Path())
