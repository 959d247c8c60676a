"""Recovering from a dvc.lock that a kill cut short, since DVC rewrites it in place. `make repro` runs this first."""

from pathlib import Path

from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from ruamel.yaml import YAML, YAMLError
from voluptuous import Invalid

from iwae.base.progress import log


def set_aside_if_damaged(lock: Path) -> None:
    try:
        if lock.exists():
            COMPILED_LOCKFILE_SCHEMA(YAML(typ="safe").load(lock))
    except (YAMLError, Invalid):
        (kept := lock.parent / ".iwae/damaged.lock").parent.mkdir(exist_ok=True)
        lock.replace(kept)
        log.info(f"{lock} was damaged, and is now {kept}. Finished stages will come from DVC's run cache.")


if __name__ == "__main__":
    set_aside_if_damaged(Path("dvc.lock"))
