"""Loading the prepared data and a checkpoint, whoever's code it needs."""

import sys
from pathlib import Path
from typing import Any

from iwae.base.devices import resolve_device
from iwae.base.import_paths import import_by_path
from iwae.data.datafile import load_data
from iwae.data.splits import Data
from iwae.models import checkpoint
from iwae.models.run import Run
from stages.common.branch import PREPARED
from stages.common.runner import plan


def own_paths() -> dict[str, str]:
    network = plan("network")
    import_own_code(network)
    return network.get("paths", {})


def import_own_code(settings: dict[str, Any]) -> None:
    sys.path += [settings["folder"]] if "folder" in settings else []


def prepared_data() -> Data:
    data, paths = load_data(PREPARED), own_paths()
    own = import_by_path(paths["likelihood"]) if "likelihood" in paths else None
    return Data(data.train, data.validation, data.test, likelihood=own)


def load_run(path: Path, device: str = "cpu") -> Run:
    run = checkpoint.load_named(path, own_paths())
    run.model.to(resolve_device(device))
    return run


def load_inputs(path: Path, device: str = "cpu") -> tuple[Run, Data]:
    return load_run(path, device), prepared_data()
