"""Gross errors in single numbers, such as a slip of units or two swapped columns.

A flexible model learns an error that recurs, and a distance over many columns dilutes it. So each number is also
compared with a linear prediction from the others, which is fitted without the rows that lie farthest out.
"""

import math

import torch
from torch import Tensor

from iwae.tables.linear import conditional_mean

KEPT_SHARE, ROUNDS, RIDGE = 0.9, 4, 0.02
LOG_BELOW = 0.01  # of a positive column's low values: under that size, its logarithm levels off
GROSS, GROSS_SCORE = 8.0, 3.0  # so many usual residuals give this score, and each fourfold residual as much again
GROSS_FACTOR = 20.0  # beyond the values of nine rows in ten
NORMAL_TAIL = 2.44  # the 90th percentile of a normal residual's size, over the median
State = dict[str, Tensor]


def fit_gross_errors(numbers: Tensor) -> State:
    """Returns summaries of these rows' numeric columns, for `error_sizes`."""
    low = numbers.nanquantile(0.1, 0).nan_to_num(0.0)
    state = {"unit": LOG_BELOW * low.clamp(min=0)}
    values = _in_logs(numbers, state["unit"])
    state["median"] = values.nanmedian(0).values.nan_to_num(0.0)
    state["spread"] = _spread(values - state["median"])
    z = (values - state["median"]) / state["spread"]
    filled, size = z.clamp(-3, 3).nan_to_num(0.0), z.shape[1]
    kept = filled
    for _ in range(ROUNDS):
        centred = kept - (mean := kept.mean(0))
        precision = torch.linalg.inv(
            centred.T @ centred / len(kept) + (RIDGE + size / len(kept) / 10) * torch.eye(size)
        )
        filled = conditional_mean(z, mean, precision)
        distances = (((filled - mean) @ precision) * (filled - mean)).sum(1)
        kept = filled[distances <= distances.quantile(KEPT_SHARE)]
    state |= {"mean": mean, "precision": precision.contiguous()}
    sizes = _residuals(state, z).abs()
    # A column that is mostly one value has next to no residual in most rows, so its own spread sets a floor.
    is_spiky = (z == 0).sum(0) > 0.5 * (~z.isnan()).sum(0)
    middle, high = sizes.nanquantile(torch.tensor([0.5, 0.9]), 0).nan_to_num(1.0)
    long_tail = (high / middle.clamp(min=1e-3) / NORMAL_TAIL).clamp(1, 4) ** 2
    state["usual"] = _spread(sizes).clamp(min=torch.where(is_spiky, 1.0, 0.1)) * long_tail
    state["ends"] = z.nanquantile(torch.tensor([0.05, 0.95]), 0).nan_to_num(0.0)
    width = state["ends"].diff(dim=0)[0]
    in_logs, plain = (1.5 * width).maximum(math.log(GROSS_FACTOR) / state["spread"]), GROSS_FACTOR * width.clamp(min=3)
    return state | {"reach": in_logs.where(state["unit"] > 0, plain)}


def error_sizes(state: State, numbers: Tensor) -> Tensor:
    """Returns each number's residual, in usual ones. Far beyond its column's range, it is gross in any case."""
    z = ((_in_logs(numbers, state["unit"]) - state["median"]) / state["spread"]).clamp(-1e4, 1e4)
    beyond = (z - z.clamp(*state["ends"])).abs() / state["reach"]
    return torch.maximum(_residuals(state, z).abs() / state["usual"], GROSS * beyond).nan_to_num(0.0)


def gross_scores(sizes: Tensor) -> Tensor:
    """Turns the sizes of errors into outlier scores. One that is not gross gives none."""
    return (GROSS_SCORE * (1 + (sizes / GROSS).log() / math.log(4))).where(sizes > GROSS, -torch.inf)


def _residuals(state: State, z: Tensor) -> Tensor:
    """Each cell less its prediction from the others, or NaN for a gap."""
    centred = conditional_mean(z, state["mean"], state["precision"]) - state["mean"]
    return (centred @ state["precision"] / state["precision"].diagonal()).masked_fill(z.isnan(), torch.nan)


def _in_logs(numbers: Tensor, unit: Tensor) -> Tensor:
    """A zero has no order of magnitude, so there it counts as a gap."""
    return numbers.where(unit == 0, (numbers.double() / unit).asinh().float().masked_fill(numbers == 0, torch.nan))


def _spread(deviations: Tensor) -> Tensor:
    """A standard deviation that a few wild values do not move. It goes by the deviations that are not zero."""
    sizes = deviations.abs()
    spread = sizes.masked_fill(sizes == 0, torch.nan).nanquantile(0.9, 0) / 1.645
    return spread.nan_to_num(1.0).clamp(min=1e-30)
