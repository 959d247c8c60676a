"""The values that each likelihood takes."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Support(NamedTuple):
    words: str
    holds: Callable[[Tensor], Tensor]


def _is_count(x: Tensor) -> Tensor:
    return (x >= 0) & (x == x.round()) & x.isfinite()


EIGHT_BIT = ("discretised", "logistic_mixture")
LEVELS = Support("whole numbers from 0 to 255", lambda x: _is_count(x) & (x <= 255))
SUPPORTS = {
    "bernoulli": Support("0 and 1", lambda x: (x == 0) | (x == 1)),
    "gaussian": Support("finite numbers", Tensor.isfinite),
    "discretised": LEVELS,
    "logistic_mixture": LEVELS,
    "negative_binomial": Support("whole numbers from 0 up", _is_count),
    "mixed": Support("finite numbers", Tensor.isfinite),
    "categorical": Support("class numbers from 0 up", _is_count),
}
