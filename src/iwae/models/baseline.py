"""The baseline to beat: a model that treats every column, or pixel, as independent."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from iwae.data.batches import Batch
from iwae.data.splits import Split
from iwae.models.chunking import Chunker
from iwae.models.model import Model

FITTED_CELLS, FEWEST_EXAMPLES, STEPS = 2**17, 100, 30


def independent_nll(model: Model, train: Split, scored: Split, seed: int = 0) -> float:
    """Returns the NLL of `scored` under the model's own likelihood, with parameters that ignore h."""
    likelihood, chunker = model.likelihood, Chunker(model)
    first, *others = likelihood.start(train), *(torch.zeros(size) for size in likelihood.widths[1:])
    outputs = [head.to(model.like).reshape(1, 1, -1).clone() for head in (first, *others)]

    def nll(batch: Batch, _: Any) -> Tensor:
        return -likelihood.log_prob([head.expand(len(batch), 1, -1) for head in outputs], batch.x).sum()

    if not likelihood.starts_at_best:
        fitted = train.subset(max(FITTED_CELLS // train.shape[1], FEWEST_EXAMPLES))
        parts = list(model.batches(fitted, len(fitted), seed))
        with torch.enable_grad():
            _minimise(outputs, lambda: chunker.map(nll, parts))
    with torch.no_grad():
        return sum(map(float, chunker.over(scored, nll, seed))) / len(scored)


def _minimise(parameters: list[Tensor], losses: Callable[[], Iterable[Tensor]]) -> None:
    """By Rprop, which needs no learning rate. PyTorch's optimisers take longer to import than this takes to run."""
    moves = [torch.zeros_like(own.requires_grad_()) for own in parameters]
    for _ in range(STEPS):
        each = (torch.autograd.grad(loss, parameters, materialize_grads=True) for loss in losses())
        gradients = functools.reduce(lambda a, b: tuple(map(torch.add, a, b)), each)
        for own, move, gradient in zip(parameters, moves, gradients, strict=True):
            size = move.abs() * torch.where(move * gradient < 0, 1.2, 0.5)  # grows while the direction holds
            move.copy_(-gradient.sign() * size.clamp(1e-4, 0.3).where(move != 0, 0.05))
            own.detach().add_(move)
