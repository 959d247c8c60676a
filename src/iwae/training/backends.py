"""The seam between the loop and whatever computes its steps."""

from collections.abc import Sequence
from typing import Any, Protocol

from iwae.base.errors import IwaeError
from iwae.base.import_paths import label
from iwae.kernels.common.choice import choose_backend, model_obstacle
from iwae.kernels.train import binding
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.training import distributed
from iwae.training.averaging import Averaged
from iwae.training.feeds import Feed, SplitFeed
from iwae.training.fused import FusedAdam, FusedSoap
from iwae.training.reference import ReferenceBackend
from iwae.training.settings import Settings

FUSED: dict[str, type[FusedAdam | FusedSoap]] = {"released_adam": FusedAdam, "adam": FusedAdam, "soap": FusedSoap}
FUSED_SETTINGS = {"k", "objective", "groups", "beta", "alpha", "resample", "optimizer", "eps", "weight_decay"}
FUSED_SETTINGS |= {"batch_size", "shuffle", "drop_last", "seed", "average", "compile", "precision"}


class Backend(Protocol):
    def advance(self, hyperparameters: Sequence[dict[str, Any]], steps: int, seconds: float) -> bool:
        """Trains its runs, each with its own hyperparameters, for at most `steps` steps or about `seconds`.

        Returns whether the epoch is over.
        """


def choose_training_backend(requested: str, model: Model, feed: Feed, settings: Settings) -> str:
    chosen = choose_backend(
        requested, "Training", lambda: _obstacle(model, feed, settings), lambda: binding.library(settings.precision)
    )
    if chosen == "fused" and settings.compile:
        raise IwaeError("compile has no effect on the fused back end. Leave it unset, or set backend to reference.")
    return chosen


def make_backend(name: str, runs: Sequence[Run], feeds: Sequence[Any], each_settings: Sequence[Settings]) -> Backend:
    """Returns what computes the steps of one run, or of several that train as one batched model."""
    settings = each_settings[0]
    if name == "fused":
        backend: Backend = FUSED[str(settings.optimizer)](runs[0], feeds[0], settings)
    else:
        backend = ReferenceBackend(runs, feeds, each_settings)
    return Averaged(backend, runs, settings.average) if settings.average else backend


def _obstacle(model: Model, feed: Feed, settings: Settings) -> str | None:
    if obstacle := model_obstacle(model):
        return obstacle
    if not isinstance(feed, SplitFeed):
        return "the data come from a Dataset or DataLoader"
    if not isinstance(settings.optimizer, str) or settings.optimizer not in FUSED:
        return f"the optimiser is {label(settings.stored()['optimizer'])}, not Adam or SOAP"
    if settings.objective not in binding.ESTIMATORS:
        return f"the kernels lack the objective {label(settings.stored()['objective'])}"
    known = FUSED_SETTINGS | FUSED[settings.optimizer].further_settings
    if unknown := [name for name, value in settings if value is not None and name not in known]:
        return f"the kernels lack {', '.join(unknown)}"
    if not all(parameter.requires_grad for parameter in model.parameters()):
        return "some parameters are frozen"
    if distributed.processes() > 1:
        return "several processes share the run"
    return None
