"""Sizing a schedule to the time that a person has."""

import hashlib
import itertools
import json
import platform
import re
from collections.abc import Sequence
from typing import Any

import torch

from iwae.base.errors import IwaeError
from iwae.base.files import cache_folder, read_json, write_json
from iwae.base.progress import log, silenced
from iwae.data.batches import count_examples
from iwae.data.splits import Data
from iwae.models.model import Model
from iwae.training.pace import seconds_an_epoch
from iwae.training.recipes import AnyStage
from iwae.training.settings import Settings

UNITS = {"h": 3600, "m": 60, "s": 1}
PART = r"(\d+(?:\.\d+)?)\s*(h|m|s)(?:ours?|rs?|in|ins|inutes?|ec|ecs|econds?)?\s*"


def seconds_in(budget: Any) -> float:
    text = str(budget).strip().lower()
    seconds = sum(float(amount) * UNITS[unit] for amount, unit in re.findall(PART, text))
    if not re.fullmatch(f"({PART})+", text) or not seconds:
        raise IwaeError(f"budget is {budget!r}: it should be a time with its unit, such as 90s, 20m or 1h30m.")
    return seconds


def sized_to(
    seconds: float, stages: Sequence[AnyStage], model: Model, data: Data, settings: Settings, backend: str, device: str
) -> list[AnyStage]:
    """The same stages in the same proportions, with as many whole epochs as fit."""
    if count_examples(data.train) is None:
        raise IwaeError("A budget needs data of a known length. Give epochs instead.")
    trial = 4.0 if seconds < 1200 else 15.0
    paces = {k: _pace(model, data, settings.with_at_most(k), backend, device, trial) for k in {s.k for s in stages}}
    factor = seconds / sum(stage.epochs * paces[stage.k] for stage in stages)
    ends = [int(factor * end + 0.3) for end in itertools.accumulate((stage.epochs for stage in stages), initial=0)]
    if not ends[-1]:
        raise IwaeError(
            f"One epoch takes about {min(paces.values()):.0f} s here, which the budget does not allow. Raise it."
        )
    sized = [
        stage._replace(epochs=end - start) for stage, (start, end) in zip(stages, itertools.pairwise(ends), strict=True)
    ]
    log.info(f"The budget allows {ends[-1]:,} epochs here, as stages of {', '.join(str(s.epochs) for s in sized)}.")
    return sized


def _pace(model: Model, data: Data, settings: Settings, backend: str, device: str, trial: float) -> float:
    """Measured once and kept, because a schedule that changed with each timing could be neither resumed nor cached."""
    work = [model.architecture, model.count_parameters(), model.schema.likelihood, count_examples(data.train)]
    work += [settings.stored() | {"seed": 0}, backend, device, torch.get_num_threads(), platform.node(), trial]
    path = (
        cache_folder() / "paces" / f"{hashlib.sha256(json.dumps(work, sort_keys=True).encode()).hexdigest()[:24]}.json"
    )
    if not path.exists():
        with silenced():
            write_json(path, seconds_an_epoch(model, data, settings, backend, device, trial))
    return read_json(path)
