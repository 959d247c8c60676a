"""Trains several clones of a project as one batched model, for `iwae sweep`: `pack CLONE CLONE ...`.

It is no stage of dvc.yaml. It leaves each training stage's finished resume file, which the stage then only records.
"""

import sys
import time
from contextlib import chdir
from pathlib import Path

from iwae.base.errors import DivergedError
from iwae.base.progress import log
from iwae.data.splits import Data
from iwae.models import checkpoint
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training, train_together
from iwae.training.resuming import Resume
from stages.common.branch import checkpoint_path
from stages.common.loading import prepared_data
from stages.common.resume import SAVE_SECONDS, resume_file
from stages.common.runner import Stage, errors_as_messages
from stages.train import planned_training

Pack = dict[Path, tuple[Training, list[Path]]]
"""For each resume file: its training, and the clones that wait for it"""


def gather(clones: list[Path], name: str, previous: str, data: Data) -> Pack:
    """Without the clones to which DVC's cache has given this stage, and those that train better alone."""
    pack: Pack = {}
    for clone in clones:
        with chdir(clone):
            if checkpoint_path(previous).exists() and not checkpoint_path(name).exists():
                training = planned_training(name, previous, data)
                if training.packs:
                    key = Stage("train", [name, previous], since=time.time_ns()).key(training.backend)
                    pack.setdefault(resume_file(key).resolve(), (training, []))[1].append(clone)
    return pack


def train_packed(clones: list[Path], name: str, previous: str, data: Data) -> None:
    pack = gather(clones, name, previous, data)
    if not pack:
        return
    log.info(f"{name}: {len(pack)} run(s) in one model.")
    for number, (file, (training, _)) in enumerate(pack.items()):
        training.attach([ShowProgress(name)] * (number == 0), Resume(file, SAVE_SECONDS))
    try:
        train_together([training for training, _ in pack.values()])
    except DivergedError:
        sound = [clone for training, own in pack.values() for clone in own if _is_finite(training)]
        if len(sound) == sum(len(own) for _, own in pack.values()):
            raise
        log.warning("A run has diverged. The others go on without it.")
        train_packed(sound, name, previous, data)
        return
    for training, own in pack.values():
        for clone in own:
            checkpoint.save(training.run, clone / checkpoint_path(name))


def _is_finite(training: Training) -> bool:
    return all(parameter.isfinite().all() for parameter in training.run.model.parameters())


def main(clones: list[Path]) -> None:
    with chdir(clones[0]):
        data = prepared_data()
    for number in range(1, 9):
        train_packed(clones, f"s{number}", f"s{number - 1}", data)


if __name__ == "__main__":
    with errors_as_messages():
        main([Path(argument).resolve() for argument in sys.argv[1:]])
