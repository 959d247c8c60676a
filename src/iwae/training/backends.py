"""The seam between the loop and whatever computes its steps."""

from typing import Any, Protocol

from iwae.core.model import Model
from iwae.core.run import Run
from iwae.kernels.common.choice import choose_backend, model_obstacle
from iwae.kernels.train import binding
from iwae.training import distributed
from iwae.training.feeds import Feed, SplitFeed
from iwae.training.fused import FusedAdam, FusedSoap
from iwae.training.reference import ReferenceBackend
from iwae.training.settings import Settings

FUSED: dict[str, type[FusedAdam | FusedSoap]] = {"released_adam": FusedAdam, "adam": FusedAdam, "soap": FusedSoap}


class Backend(Protocol):
    def advance(self, hyperparameters: dict[str, Any], steps: int, seconds: float) -> bool:
        """Trains the run for at most `steps` steps or about `seconds`. Returns whether the epoch is over."""


def choose_training_backend(requested: str, model: Model, feed: Feed, settings: Settings) -> str:
    return choose_backend(requested, "Training", lambda: _obstacle(model, feed, settings), binding.library)


def make_backend(name: str, run: Run, feed: Feed, settings: Settings) -> Backend:
    if name == "fused":
        assert isinstance(feed, SplitFeed)
        return FUSED[settings.optimizer](run, feed, settings)
    return ReferenceBackend(run, feed, settings)


def _obstacle(model: Model, feed: Feed, settings: Settings) -> str | None:
    if obstacle := model_obstacle(model):
        return obstacle
    if not isinstance(feed, SplitFeed):
        return "the data come from a Dataset or DataLoader"
    if settings.optimizer not in FUSED:
        return f"the optimiser is {settings.optimizer}, not Adam or SOAP"
    if not all(parameter.requires_grad for parameter in model.parameters()):
        return "some parameters are frozen"
    if distributed.processes() > 1:
        return "several processes share the run"
    return None
