"""Monotone maps that make a column's training values look like draws from a standard logistic distribution.

A value that recurs, such as 0 in a column of gains, is stretched over an interval as wide as its share. So one smooth
model serves measurements, counts, ordinals and spikes alike.
"""

import numpy as np
import torch
from torch import Tensor, nn

QUANTILES, MOST_SPIKES, FEWEST_REPEATS = 32, 126, 5
KNOTS = QUANTILES + 2 * MOST_SPIKES + 4
MOST_ROWS = 200_000
TAIL = 3.0  # the power with which probability falls beyond the knots


class Warps(nn.Module):
    """A monotone map for each column of numbers.

    Piecewise linear between knots, and logarithmic beyond them. Tensors are [..., columns].
    """

    values: Tensor  # [columns, KNOTS], the last repeated to fill a row
    logits: Tensor

    def __init__(self, columns: int) -> None:
        super().__init__()
        for name in ("values", "logits"):
            self.register_buffer(name, torch.linspace(-1, 1, KNOTS).repeat(columns, 1))

    def adapt(self, train: Tensor, steps: Tensor) -> None:
        for column, cells in enumerate(train[:MOST_ROWS].T.numpy()):
            if len(present := np.sort(cells[~np.isnan(cells)]).astype(np.float64)):
                for table, knots in zip((self.values, self.logits), _knots(present, float(steps[column])), strict=True):
                    table[column] = torch.from_numpy(np.pad(knots, (0, KNOTS - len(knots)), "edge"))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the warped values, and the slope there."""
        inside, slope, beyond = _interpolate(x, self.values, self.logits)
        distance = (beyond / self._reach).clamp(-1e30, 1e30)
        tail = TAIL * distance.sign() * distance.abs().log1p()
        return inside + tail, slope.where(beyond == 0, TAIL / (self._reach * (1 + distance.abs())))

    def inverse(self, y: Tensor) -> Tensor:
        """Maps warped values back, into the range of the training values."""
        return _interpolate(y, self.logits, self.values)[0]

    @property
    def _reach(self) -> Tensor:
        return (self.values[:, -1] - self.values[:, 0]) / 4


def _knots(present: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    distinct, counts = np.unique(present, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_SPIKES]
    spikes = distinct[commonest[counts[commonest] >= FEWEST_REPEATS]]
    rest = present[~np.isin(present, spikes)]
    pieces = min(QUANTILES, len(rest) // 8)
    # Closer together in the tails, where the values lie far apart.
    shares = (1 - np.cos(np.pi * np.arange(1, pieces) / max(pieces, 1))) / 2
    marks = rest[(shares * len(rest)).astype(int)]

    def half(values: np.ndarray) -> np.ndarray:
        """Half the width of a value: a step, or what float32 can tell apart at its size."""
        return np.maximum(step, 4 * np.spacing(np.abs(values).astype(np.float32))) / 2

    lower, upper = np.append(spikes, present[0]), np.concatenate([spikes, marks, present[-1:]])
    edges = np.unique(np.append(lower - half(lower), upper + half(upper)).astype(np.float32)).astype(np.float64)
    edges = edges[np.append(True, np.diff(edges) > half(edges[1:]) / 2)]
    if len(edges) < 2:
        edges = present[0] + max(abs(present[0]), 1) * np.array([-0.5, 0.5])
    mass = np.histogram(present, edges)[0] + 0.2  # a stretch that holds no value keeps a little
    below = (1 + np.append(0, mass.cumsum())) / (mass.sum() + 2)
    return edges, np.log(below / (1 - below))


def _interpolate(x: Tensor, inputs: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value at the nearest place within the knots, the slope there, and how far x lies beyond them."""
    flat = x.flatten(0, -2).T.contiguous()
    within = flat.clamp(inputs[:, :1], inputs[:, -1:])
    right = torch.searchsorted(inputs, within).clamp_(1, KNOTS - 1)
    start, end, low, high = (table.gather(1, index) for table in (inputs, outputs) for index in (right - 1, right))
    slope = (high - low) / (end - start)
    value, slope, beyond = (part.T.reshape(x.shape) for part in (low + slope * (within - start), slope, flat - within))
    return value, slope, beyond
