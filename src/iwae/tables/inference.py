"""What the model itself says about a row's cells, by importance sampling.

Every row gets the same noise, so a row's results do not depend on its place or on the rows beside it.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.models import chunking
from iwae.models.guessing import GuessingChain
from iwae.models.mixed import Mixed
from iwae.models.model import Model
from iwae.models.trace import Trace
from iwae.tables.space import Space

VALUES_OF_A_CELL = 9  # in the widest tensor: a number's mixture has so many parameters


def in_chunks(work: Callable[[Tensor], Tensor], x: Tensor, samples: int, title: str = "") -> Tensor:
    """Applies work that takes so many samples for each row of x."""
    return chunking.in_chunks(work, x, samples * max(VALUES_OF_A_CELL * x.shape[1], 128), title)


def infer(model: Model, x: Tensor, samples: int, seed: int = 0) -> Trace:
    shared = streams.KeyedNoise(streams.stream(seed, "table"), np.zeros(1, np.int64), range(samples))
    with model.evaluating():
        return model.infer(
            x.to(model.like), lambda layer, columns: shared(layer, columns).expand(len(x), -1, -1), samples
        )


def guess(model: Model, x: Tensor) -> list[Tensor] | None:
    with model.evaluating():
        return model.guess(x.to(model.like)) if isinstance(model, GuessingChain) else None


def expectations(model: Model, space: Space, x: Tensor, samples: int) -> Tensor:
    """Returns the expected vectors, given the cells that are present: as guessed, where the model guesses."""
    if not isinstance(model, GuessingChain):
        return sampled_expectations(model, space, x, samples)
    return in_chunks(lambda part: _vectors(model, space, guess(model, part) or (), points=12)[:, 0], x, 1)


def sampled_expectations(model: Model, space: Space, x: Tensor, samples: int) -> Tensor:
    """Returns the expected vectors by importance sampling."""

    def expected(part: Tensor) -> Tensor:
        trace = infer(model, part, samples)
        weights = trace.log_weights.nan_to_num(-1e30).softmax(1).unsqueeze(2).cpu()
        return (weights * _vectors(model, space, trace.outputs, points=2)).sum(1)

    return in_chunks(expected, x, samples)


def predict_hidden(model: Model, space: Space, x: Tensor, hidden: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """For each cell, given those that are not hidden: the log-probability of what it holds, and a usual value."""
    shown, log_weights = x.masked_fill(hidden, torch.nan), torch.zeros(len(x), 1, 1)
    if (outputs := guess(model, shown)) is None:
        trace = infer(model, shown, samples)
        outputs, log_weights = (
            list(trace.outputs),
            trace.log_weights.nan_to_num(-1e30).log_softmax(1).unsqueeze(2).cpu(),
        )
    cells = model.likelihood.present_log_probs(outputs, x.to(model.like).unsqueeze(1)).cpu().nan_to_num(-1e30)
    expected = (log_weights.exp() * _vectors(model, space, outputs, points=1)).sum(1)
    return (log_weights + cells).logsumexp(1).float(), space.cells(expected.float())


def cost(model: Model, samples: int) -> int:
    """Returns the cost of a row's expectations, in passes of a network."""
    return 1 if isinstance(model, GuessingChain) else samples


def draws(model: Model, x: Tensor, count: int, samples: int, rng: np.random.Generator) -> Tensor:
    """[rows, count, columns]: whole rows given the cells that are present, each from a resampled latent."""
    with model.evaluating():
        trace = model.infer(
            x.to(model.like),
            lambda _, columns: torch.from_numpy(rng.standard_normal((len(x), samples, len(columns)), np.float32)),
            samples,
        )
    chances = trace.log_weights.nan_to_num(-1e30).softmax(1).cumsum(1)
    chosen = torch.searchsorted(chances, torch.from_numpy(rng.random((len(x), count))).to(chances)).clamp(
        max=samples - 1
    )
    return model.likelihood.draw([output.take_along_dim(chosen.unsqueeze(2), 1) for output in trace.outputs], rng).cpu()


def likely_values(model: Model, x: Tensor, count: int, samples: int) -> Tensor:
    """[rows, count, columns]: draws of each cell on its own, from the guess where the model has one."""
    rng = np.random.default_rng(0)
    if (guessed := guess(model, x)) is None:
        return draws(model, x, count, samples, rng)
    return model.likelihood.draw([output.expand(-1, count, -1) for output in guessed], _SameForEachRow(rng)).cpu()  # type: ignore[arg-type]


class _SameForEachRow:
    """Uniform numbers that also fill their range evenly along the draws."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def random(self, shape: Sequence[int], dtype: type) -> np.ndarray:
        strata = (self.rng.permutation(shape[1]) + 0.5) / shape[1]
        return np.broadcast_to(strata.astype(dtype).reshape(1, -1, *[1] * (len(shape) - 2)), shape).copy()


def _vectors(model: Model, space: Space, outputs: Sequence[Tensor], points: int) -> Tensor:
    likelihood = model.likelihood
    if not isinstance(likelihood, Mixed):
        return space.standardised(likelihood.mean(outputs).cpu().float())
    numbers = likelihood.number_means(outputs, points, of=space.standardised).cpu()
    return torch.cat([numbers, likelihood.class_log_probs(outputs).exp().cpu()], 2)
