"""The model to beat: every column, or pixel, on its own."""

import torch
from torch import Tensor

from iwae.data.splits import Split
from iwae.models.model import Model

CELLS, STEPS = 2**17, 30


def independent_nll(model: Model, train: Split, scored: Split, seed: int = 0) -> float:
    """Of the model's own likelihood with parameters that ignore h, fitted to the first training examples."""
    likelihood = model.likelihood
    x = train[: max(CELLS // train.shape[1], 100)].observed(seed).to(model.like)
    first, *others = likelihood.start(train).to(x), *(x.new_zeros(size) for size in likelihood.widths[1:])
    outputs = [head.reshape(1, 1, -1).clone() for head in (first, *others)]
    if not likelihood.starts_at_best:
        _fit(model, outputs, x)
    with torch.no_grad():
        parts = (scored[row : row + 1000].observed(seed).to(x) for row in range(0, len(scored), 1000))
        return -sum(float(_log_prob(model, outputs, part).sum()) for part in parts) / len(scored)


def _fit(model: Model, outputs: list[Tensor], x: Tensor) -> None:
    """Rprop, because it needs no rate, and each column's problem is its own."""
    optimizer = torch.optim.Rprop([head.requires_grad_() for head in outputs], lr=0.05, step_sizes=(1e-4, 0.3))
    with torch.enable_grad():
        for _ in range(STEPS):
            optimizer.zero_grad()
            (-_log_prob(model, outputs, x).sum()).backward(inputs=outputs)
            optimizer.step()


def _log_prob(model: Model, outputs: list[Tensor], x: Tensor) -> Tensor:
    return model.likelihood.log_prob([head.expand(len(x), 1, -1) for head in outputs], x)
