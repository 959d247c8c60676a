"""Which cells of a sweep train together, as one batched model."""

import json
from collections.abc import Callable, Sequence

from iwae.base.progress import log, silenced
from iwae.data.dataset import Data
from iwae.models.run import Run
from iwae.pipeline.plan import planned_model
from iwae.pipeline.sweeps.grid import Cell
from iwae.training.loop import Training
from iwae.training.schedule import Schedule
from iwae.training.settings import Settings

RUNS_ON_A_GPU = 8

Chain = list[Cell]
"""Cells that share their first training stage"""


def pack_chains(chains: Sequence[Chain], most: int | None, data_of: Callable[[Cell], Data]) -> list[list[Chain]]:
    """Chains that cannot be packed come alone."""
    by_shape: dict[str, list[Chain]] = {}
    for chain in chains:
        by_shape.setdefault(_shape(chain[0]), []).append(chain)
    packs = []
    for alike in by_shape.values():
        cell = alike[0][0]
        size = most or (1 if cell.plans["s1"]["device"] == "cpu" else RUNS_ON_A_GPU)
        if size > 1 and len(alike) > 1 and not _packs(cell, data_of(cell)):
            if most:
                log.warning(
                    f"{cell.label} and its like train one by one. A pack needs backend=reference, and a model "
                    "that draws no random numbers of its own and keeps no running statistics."
                )
            size = 1
        packs += [alike[first : first + size] for first in range(0, len(alike), size)]
    return packs


def _shape(cell: Cell) -> str:
    shared = [
        [
            stage["epochs"],
            stage["device"],
            stage["backend"],
            stage.get("own"),
            Settings(**stage["settings"]).shared_in_a_pack(),
        ]
        for stage in cell.training_stages
    ]
    return json.dumps([cell.shared_key("prepare", "network"), shared])


def _packs(cell: Cell, data: Data) -> bool:
    """Whether this cell's model can be packed. The trial runs on the CPU, since a login node has no GPU."""
    first = cell.plans["s1"]
    backend, settings = first["backend"] if first["device"] == "cpu" else "reference", Settings(**first["settings"])
    with silenced():
        return Training(
            Run(planned_model(cell.plans, data)), data, Schedule([], settings.imported(first.get("own"))), backend
        ).packs
