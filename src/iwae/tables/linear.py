"""A joint normal distribution over a table's vectors, fitted around the gaps. Where columns are linear, it is exact."""

import torch
from torch import Tensor

from iwae.base import streams

MOST_ITERATIONS, NOISE_ROWS = 40, 2000
ROUNDS = 10


def fit_normal(vectors: Tensor, guess: Tensor, numbers: int) -> tuple[Tensor, Tensor]:
    """The mean and the precision, by expectation maximisation from a `guess` at the gaps."""
    rows, size = vectors.shape
    ridge = torch.cat([torch.full([numbers], 0.02 * size / rows), torch.full([size - numbers], 2 / rows + 0.001)])
    filled, unexplained = guess.where(vectors.isnan(), vectors), torch.diag(0.01 * vectors.isnan().float().mean(0))
    gaps = vectors[torch.arange(NOISE_ROWS) % rows].isnan()
    noise = torch.randn(NOISE_ROWS, size, generator=streams.generator(0)).double()
    for remaining in reversed(range(ROUNDS if size <= 60 else 2)):
        mean = filled.mean(0)
        centred = (filled - mean).double()
        root = torch.linalg.cholesky(centred.T @ centred / rows + unexplained + torch.diag(ridge + 1e-5))
        precision = torch.cholesky_inverse(root).float()
        if remaining:
            filled = conditional_mean(vectors, mean, precision)
            # What the other cells leave open of a gap, found on draws from the distribution itself.
            drawn = (noise @ root.T).float()
            errors = drawn - conditional_mean(drawn.masked_fill(gaps, torch.nan), torch.zeros(size), precision)
            unexplained = errors.T @ errors / NOISE_ROWS
    return mean, precision.contiguous()  # as a checkpoint holds it, so that products round alike


def conditional_mean(vectors: Tensor, mean: Tensor, precision: Tensor) -> Tensor:
    """Returns the gaps' conditional means, by conjugate gradients, since each row has a system of its own."""
    gaps, centred = vectors.isnan().float(), (vectors - mean).nan_to_num(0.0)
    residual, scale = -(centred @ precision) * gaps, 1 / precision.diagonal()
    direction = residual * scale
    size = (residual * direction).sum(1, keepdim=True)
    for _ in range(MOST_ITERATIONS):
        moving = size > 1e-6
        if not moving.any():
            break
        pushed = (direction @ precision).mul_(gaps)
        step = (size / (direction * pushed).sum(1, keepdim=True)).where(moving, 0)
        centred.addcmul_(step, direction)
        scaled = residual.addcmul_(step, pushed, value=-1) * scale
        size, before = (residual * scaled).sum(1, keepdim=True), size
        direction = scaled.addcmul_((size / before).where(moving, 0), direction)
    return mean + centred
