"""Which latent units a model uses."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from iwae.core.model import Model, check_model
from iwae.core.moments import ACTIVE_FROM, posterior_mean_moments


class Activity(list[Tensor]):
    """For each layer, the variance over examples of each unit's posterior mean."""

    def __init__(self, variances: Sequence[Tensor], means: Sequence[Tensor]) -> None:
        super().__init__(variances)
        self.means = list(means)  # what pruning puts in a removed unit's place

    def active(self, threshold: float = ACTIVE_FROM) -> list[int]:
        """The number of active units in each layer."""
        return [int((variance >= threshold).sum()) for variance in self]


def unit_activity(model: Model, x: Any, *, seed: int = 0) -> Activity:
    check_model(model)
    means, variances = posterior_mean_moments(model, x, seed)
    return Activity(variances, means)
