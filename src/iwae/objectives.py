"""Each built-in objective as a formula. To add one, add a row to `OBJECTIVES`.

Every estimator here is a weighted sum of the samples' gradients of log w. The weights for the decoder's parameters
are `p`, and those for the encoder's are `q`. `kernels/train/objective.h` mirrors the formulas that it names.
The file imports no PyTorch, so that parameters can be checked at once.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Formula = Callable[["Tensor", Any], "Tensor"]
"""(detached log weights as [batch, k], the settings) -> a coefficient for each sample"""


class Objective(NamedTuple):
    title: str
    p: Formula
    q: Formula | None = None  # where it differs from p
    path_only: bool = False  # the encoder's gradient leaves out the score term, the direct derivative of log q
    reads: tuple[str, ...] = ()  # settings
    resampled: bool = False  # by default with many samples, since that adds under 2% to its gradient's variance


def _equal(log_w: Tensor, _: Any) -> Tensor:
    return log_w.new_full(log_w.shape, 1 / log_w.shape[1])


def _normalised(log_w: Tensor, _: Any) -> Tensor:
    return log_w.softmax(1)


def _squared(log_w: Tensor, _: Any) -> Tensor:
    return log_w.softmax(1).square()


def _within_groups(log_w: Tensor, settings: Any) -> Tensor:
    return log_w.unflatten(1, (settings.groups, -1)).softmax(2).flatten(1) / settings.groups


def _combined(log_w: Tensor, settings: Any) -> Tensor:
    return settings.beta / log_w.shape[1] + (1 - settings.beta) * log_w.softmax(1)


def _tempered(log_w: Tensor, settings: Any) -> Tensor:
    return ((1 - settings.alpha) * log_w).softmax(1)


OBJECTIVES = {
    "vae": Objective("VAE", _equal),
    "iwae": Objective("IWAE", _normalised, resampled=True),
    "dreg": Objective("DReG", _normalised, _squared, path_only=True, resampled=True),
    "stl": Objective("STL", _normalised, path_only=True, resampled=True),
    "miwae": Objective("MIWAE", _within_groups, reads=("groups",)),
    "ciwae": Objective("CIWAE", _combined, reads=("beta",)),
    "piwae": Objective("PIWAE", _normalised, _within_groups, reads=("groups",)),
    "renyi": Objective("Rényi", _tempered, reads=("alpha",)),
}


class Coefficients(NamedTuple):
    p: Tensor  # [batch, k]
    q: Tensor


def coefficients(log_w: Tensor, settings: Any, kl_weight: float = 1.0) -> Coefficients:
    objective = OBJECTIVES[settings.objective]
    p = objective.p(log_w, settings)
    if objective.q is None:
        return Coefficients(p, p)
    q = objective.q(log_w, settings)
    # q - p stands in for the score term, which the KL weight scales.
    return Coefficients(p, p.lerp(q, kl_weight) if objective.path_only and kl_weight != 1 else q)


def resample(full: Coefficients, settings: Any, offsets: Tensor) -> Coefficients:
    """Systematic resampling of m samples, with one uniform offset for each example, as [batch, 1].

    A sample is drawn `m * chance` times on average, so `count / (m * chance)` has mean 1 and the gradient is unbiased.
    """
    m = settings.resample
    # PIWAE's encoder uses samples that its decoder all but ignores.
    chance = (full.p + full.q) / 2 if settings.objective == "piwae" else full.p
    cumulative = chance.cumsum(1)
    drawn_so_far = (m * (cumulative / cumulative[:, -1:]) + offsets).floor().clamp(max=m)
    counts = drawn_so_far.diff(dim=1, prepend=offsets.new_zeros(offsets.shape))
    scale = (counts / (m * chance)).where(counts > 0, 0)
    p = full.p * scale
    return Coefficients(p, p if full.q is full.p else full.q * scale)
