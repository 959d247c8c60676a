"""Where unfinished work waits. DVC deletes a stage's outputs before it runs, so this lies outside its view."""

import filecmp
import os
import time
from contextlib import suppress
from pathlib import Path

from iwae.base.files import content_hash
from iwae.pipeline.paths import checkpoint_path

SAVE_SECONDS = float(os.environ.get("IWAE_SAVE_SECONDS") or 20)
SCORES = ".scores"
ABANDONED_SECONDS = {"*.tmp": 3600, "*.safetensors": 90 * 86400, f"*{SCORES}": 90 * 86400}


def resume_folder() -> Path:
    # In a queued experiment DVC_ROOT is still the main workspace, which outlives the experiment's copy.
    return Path(os.environ.get("IWAE_RESUME_DIR") or Path(os.environ.get("DVC_ROOT", ".")) / ".iwae/resume")


def resume_file(key: str) -> Path:
    return resume_folder() / f"{key}.safetensors"


def scores_file(key: str, trained: Path) -> Path:
    """Its name says whose score it is, because experiments that run side by side share the folder."""
    return resume_folder() / f"{key}{_ending(trained)}"


def _ending(trained: Path) -> str:
    return f"-{content_hash(trained)[:12]}{SCORES}"


def release_scores(trained: Path) -> None:
    """Deletes this model's evaluations. Only a report knows that DVC has recorded them all."""
    for path in resume_folder().glob(f"*{_ending(trained)}"):
        path.unlink(missing_ok=True)


def release(stage: str) -> None:
    """Deletes the resume files of a training stage that DVC has recorded, and files that were abandoned long ago.

    A stage cannot delete its own: a kill before DVC records the output would lose the whole stage.
    """
    for pattern, seconds in ABANDONED_SECONDS.items():
        for path in resume_folder().glob(pattern):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > seconds:
                    path.unlink()
                elif not path.stem.endswith("-best") and filecmp.cmp(path, checkpoint_path(stage), shallow=False):
                    path.unlink()
                    resume_file(f"{path.stem}-best").unlink()
