"""Loading the prepared data and a checkpoint, whoever's networks it holds."""

import sys
from pathlib import Path

from iwae.core import checkpoint
from iwae.core.architectures import by_import_path
from iwae.core.data import Data
from iwae.core.datafile import load_data
from iwae.core.model import Model
from iwae.core.run import Run
from stages.common.branch import PREPARED
from stages.common.runner import plan


def own_model(data: Data, seed: int = 0) -> Model | None:
    if not (network := plan("network")):
        return None
    sys.path.append(network["folder"])
    return by_import_path(data, network["encoder"], network["decoder"], network["latent"], seed)


def load_inputs(path: Path, device: str = "cpu") -> tuple[Run, Data]:
    data = load_data(PREPARED)
    run = checkpoint.load(path, own_model(data))
    run.model.to(device)
    return run, data
