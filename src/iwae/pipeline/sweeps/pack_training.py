"""Trains several clones of a project as one batched model, and records each clone's stages with `dvc commit`.

`python -m iwae.pipeline.sweeps.pack_training CLONE CLONE ...`
"""

import sys
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

from iwae.base.errors import DivergedError
from iwae.base.progress import log
from iwae.data.dataset import Data
from iwae.pipeline.commands import DVC, run
from iwae.pipeline.loading import prepared_data
from iwae.pipeline.paths import checkpoint_path
from iwae.pipeline.resume_files import release
from iwae.pipeline.stage import Stage, errors_as_messages
from iwae.pipeline.training import TrainingStage
from iwae.training.hooks import ShowProgress
from iwae.training.loop import train_together


def train_clones(clones: list[Path]) -> None:
    with chdir(clones[0]):
        Stage("train", "s1", "s0").check_code()  # all train with this clone's code
        data = prepared_data()
    trained = defaultdict(list)
    for number in range(1, 9):
        name, previous = f"s{number}", f"s{number - 1}"
        waiting = [
            own for own in clones if (own / checkpoint_path(previous)).exists() > (own / checkpoint_path(name)).exists()
        ]
        for clone in _train_stage(waiting, name, previous, data):
            trained[clone].append(name)
    for clone, names in trained.items():
        run(clone, *DVC, "commit", "--force", *(f"train@{name}" for name in names))
        with chdir(clone):
            for name in names:
                release(name)


def _train_stage(clones: list[Path], name: str, previous: str, data: Data) -> list[Path]:
    """Returns the clones that now have this stage's outputs. Those whose work is the same share one run."""
    pack: dict[str, tuple[TrainingStage, list[Path]]] = {}
    for clone in clones:
        with chdir(clone):
            own = TrainingStage(Stage("train", name, previous), name, previous, data)
            if own.key not in pack:
                own.attach([ShowProgress(name)] * (not pack))
            pack.setdefault(own.key, (own, []))[1].append(clone)
    if not pack:
        return []
    log.info(f"{name}: {len(pack)} run(s) in one model.")
    try:
        train_together([own.training for own, _ in pack.values()])
    except DivergedError as error:
        sound = [clone for own, its_clones in pack.values() for clone in its_clones if own.run is not error.run]
        if len(sound) == len(clones):
            raise
        log.warning("A run has diverged. The others go on without it.")
        return _train_stage(sound, name, previous, data)
    for own, its_clones in pack.values():
        for clone in its_clones:
            with chdir(clone):
                own.write_outputs(Path(f"metrics/curves/{name}.csv"))
    return clones


if __name__ == "__main__":
    with errors_as_messages():
        train_clones([Path(argument).resolve() for argument in sys.argv[1:]])
