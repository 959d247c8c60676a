"""What the importance weights say, gathered chunk by chunk so that memory does not grow with the samples."""

import math

import torch
from torch import Tensor

MAX_TAIL = 3000
MIN_TAIL = 5
MIN_KEPT = 32


class WeightSummary:
    """Running sums over the log weights of some examples, in float64."""

    FIRST_BOUND = 3  # the column of `table` where the bounds start

    def __init__(self, examples: int, samples: int) -> None:
        self.samples, self.seen = samples, 0
        self.log_sum = torch.full((examples,), -math.inf, dtype=torch.float64)
        self.log_sum_of_squares = self.log_sum.clone()
        self.largest = torch.empty(examples, 0, dtype=torch.float64)
        self.tail_length = min(int(min(samples / 5, 3 * math.sqrt(samples))), MAX_TAIL)
        self.bounds: dict[int, Tensor] = {}  # L_n from the first n samples

    def add(self, log_w: Tensor) -> None:
        """Takes in the log weights of further samples, as [examples, samples]."""
        log_w = log_w.cpu().double()
        top = log_w.amax(1).maximum(self.log_sum)
        w = (log_w - top[:, None]).exp_()
        for count in curve_points(self.samples):
            if self.seen < count <= self.seen + log_w.shape[1]:
                part = log_w[:, : count - self.seen].logsumexp(1)
                self.bounds[count] = self.log_sum.logaddexp(part) - math.log(count)
        self.log_sum = self.log_sum.logaddexp(top + w.sum(1).log())
        self.log_sum_of_squares = self.log_sum_of_squares.logaddexp(2 * top + w.square_().sum(1).log())
        candidates = torch.cat([self.largest, log_w], dim=1)
        self.largest = candidates.topk(min(max(self.tail_length + 1, MIN_KEPT), candidates.shape[1])).values
        self.seen += log_w.shape[1]

    def table(self) -> Tensor:
        """A row for each example: Monte Carlo variance, effective sample size, k-hat, then L_n along the curve."""
        diagnostics = [self.monte_carlo_variance(), self.effective_sample_size(), self.pareto_k()]
        return torch.stack([*diagnostics, *list(self.bounds.values())[:-1], self.bound()], dim=1)

    def bound(self) -> Tensor:
        return self.log_sum - math.log(self.samples)

    def effective_sample_size(self) -> Tensor:
        return (2 * self.log_sum - self.log_sum_of_squares).exp()

    def monte_carlo_variance(self) -> Tensor:
        """Returns each estimate's variance by the jackknife, since the delta method fails when one weight dominates."""
        n = self.samples
        if n == 1:
            return torch.full_like(self.log_sum, math.nan)
        log_w = self.largest - self.log_sum[:, None]
        w = log_w.exp()
        # Leaving a sample out moves the estimate by log(1 - w), which is -w for those too small to be kept.
        moves = (-w).clamp(min=-1).log1p()
        moves[:, 0] = torch.where(w[:, 0] > 1 - 1e-9, log_w[:, 1:].logsumexp(1), moves[:, 0])
        total = moves.sum(1) - (1 - w.sum(1))
        squares = moves.square().sum(1) + 1 / self.effective_sample_size() - w.square().sum(1)
        return (squares - total.square() / n).clamp(min=0) * (n - 1) / n

    def pareto_k(self) -> Tensor:
        if self.tail_length < MIN_TAIL:
            return torch.full_like(self.log_sum, math.nan)
        w = (self.largest[:, : self.tail_length + 1] - self.largest[:, :1]).exp().flip(1)
        # Weights that differ only by rounding, as under an exact posterior, have no tail to fit.
        return torch.where(w[:, 0] > 1 - 1e-4, 0.0, fit_pareto_shape(w[:, 1:] - w[:, :1]))


def curve_points(samples: int) -> list[int]:
    """Returns the numbers of samples at which the bound is recorded: 1, 5, 10, 50, ... and `samples`."""
    points = (digit * 10**power for power in range(len(str(samples))) for digit in (1, 5))
    return [*(point for point in points if point < samples), samples]


def fit_pareto_shape(excess: Tensor) -> Tensor:
    """The shape k of a generalised Pareto distribution, fitted to each ascending row.

    This is Zhang and Stephens' (2009) estimator, with the weak prior of Pareto-smoothed importance sampling.
    """
    n = excess.shape[1]
    points = 30 + math.isqrt(n)
    quartile = excess[:, int(n / 4 + 0.5) - 1, None].clamp(min=1e-300)
    steps = torch.arange(points, dtype=excess.dtype) + 0.5
    theta = 1 / excess[:, -1:] + (1 - (points / steps).sqrt()) / (3 * quartile)  # [examples, points]
    k = torch.stack([(-column[:, None] * excess).log1p_().mean(1) for column in theta.T], dim=1)
    posterior = (n * ((-theta / k).log() - k - 1)).nan_to_num(-math.inf).softmax(1)
    k = (-(posterior * theta).sum(1, keepdim=True) * excess).log1p().mean(1)
    return (n * k + 10 * 0.5) / (n + 10)
