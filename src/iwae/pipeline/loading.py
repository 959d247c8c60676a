"""Loading the prepared data and a checkpoint in a stage, with whatever code of the user's they need."""

from pathlib import Path
from typing import Any

from iwae.base.devices import resolve_device
from iwae.base.import_paths import import_by_path, with_own_values
from iwae.data.datafile import load_data
from iwae.data.dataset import Data
from iwae.models import checkpoint
from iwae.models.run import Run
from iwae.pipeline.paths import PREPARED
from iwae.pipeline.stage import plan


def with_own_likelihood(data: Data, network: dict[str, Any]) -> Data:
    """Gives the data the user's own likelihood, if the plan `network` names one."""
    path = network.get("paths", {}).get("likelihood")
    own = path and with_own_values(import_by_path(path), network["own"])()
    return Data(data.train, data.validation, data.test, likelihood=own)


def prepared_data() -> Data:
    return with_own_likelihood(load_data(PREPARED), plan("network"))


def load_run(path: Path, device: str = "cpu") -> Run:
    run = checkpoint.load_named(path, plan("network").get("paths", {}))
    run.model.to(resolve_device(device))
    return run
