"""Which latent units a model uses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from iwae.base.files import PathLike
from iwae.base.tensorfile import read_tensors, write_tensors
from iwae.models.model import Model, check_model
from iwae.models.moments import ACTIVE_FROM, posterior_mean_moments


class Activity(list[Tensor]):
    """For each layer, the variance over examples of each unit's posterior mean."""

    def __init__(self, variances: Sequence[Tensor], means: Sequence[Tensor]) -> None:
        super().__init__(variances)
        self.means = list(means)  # what pruning puts in a removed unit's place

    def active(self, threshold: float = ACTIVE_FROM) -> list[int]:
        """The number of active units in each layer."""
        return [int((variance >= threshold).sum()) for variance in self]

    def metrics(self) -> dict[str, int]:
        """The content of `metrics/units.json`."""
        return {f"layer{layer}": count for layer, count in enumerate(self.active(), start=1)}

    def save(self, path: PathLike) -> None:
        layers = {str(layer): torch.stack(pair) for layer, pair in enumerate(zip(self, self.means, strict=True))}
        write_tensors(path, "activity", {}, layers)

    @classmethod
    def load(cls, path: PathLike) -> "Activity":
        tensors = read_tensors(path, "activity")[1]
        layers = [tensors[str(layer)] for layer in range(len(tensors))]
        return cls([layer[0] for layer in layers], [layer[1] for layer in layers])


def unit_activity(model: Model, x: Any, *, seed: int = 0) -> Activity:
    """Measures which latent units a model uses: the variance of each unit's posterior mean over the examples.

    Under a learned prior, the top layer's is a share of the variance of the unit's samples.

    Args:
        model: A trained model.
        x: Examples, usually `data.train`.
        seed: Draws the noise, and dynamic pixels.

    Returns:
        A list with a tensor for each layer. Its `.active()` counts the units with 0.01 or more.
    """
    check_model(model)
    means, variances = posterior_mean_moments(model, x, seed)
    return Activity(variances, means)
