"""The importance-weighted estimate of log p(x): L_k with a large k."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from iwae.core import streams
from iwae.core.batches import Batch, as_source, count_examples, ordered_batches
from iwae.core.data import Split
from iwae.core.errors import IwaeError
from iwae.core.model import Model, check_model
from iwae.core.progress import Progress, log
from iwae.core.validation import check_count
from iwae.evaluation.estimate import Estimate, Witness
from iwae.evaluation.weights import WeightSummary
from iwae.kernels.common.choice import choose_backend, model_obstacle
from iwae.kernels.evaluate import binding

# Work in one call. For PyTorch the cells bound the memory; for the native code, the wait for Ctrl-C.
CELLS_AT_ONCE = {"reference": 2**20, "fused": 2**26}
MAX_ROWS = 2**17

LogWeights = Callable[[Batch, Tensor | None, streams.KeyedNoise], Tensor]


def log_likelihood(
    model: Model,
    x: Any,
    samples: int = 5000,
    *,
    seed: int = 0,
    backend: str = "auto",
    batch_size: int | None = None,
    chunk_size: int | None = None,
) -> Estimate:
    """L_samples, a lower bound on log p(x), for a split, a tensor, or a `Dataset` or `DataLoader`.

    `seed` draws the noise, and the pixels of dynamically binarised data. `batch_size` (examples at a time) and
    `chunk_size` (samples at a time) set the memory used, and change the result only by rounding.
    """
    estimate = Scoring(model, x, samples, seed, backend, batch_size, chunk_size).run()
    if warning := estimate.warning():
        log.warning(warning)
    return estimate


class Scoring:
    def __init__(
        self,
        model: Model,
        x: Any,
        samples: int,
        seed: int = 0,
        backend: str = "auto",
        batch_size: int | None = None,
        chunk_size: int | None = None,
    ) -> None:
        check_model(model)
        self.model, self.source = model, as_source(x, model.description)
        self.samples, self.seed = check_count("samples", samples), check_count("seed", seed, least=0)
        self.backend = choose_backend(backend, "Evaluation", lambda: model_obstacle(model), binding.library)
        self.log_weights = _fused(model) if self.backend == "fused" else _reference(model)
        default = _default_batch_size(self.source, samples, self.backend)
        self.batch_size = default if batch_size is None else check_count("batch_size", batch_size)
        self.chunk_size = None if chunk_size is None else check_count("chunk_size", chunk_size)

    def run(
        self, finished: Tensor | None = None, on_batch: Callable[[list[Tensor]], None] = lambda _: None
    ) -> Estimate:
        """`on_batch` sees the table so far, in parts. Given back as `finished`, that lets a stopped run go on."""
        model, witness, state = self.model, Witness(self.model, self.source), None
        parts, skip = ([], 0) if finished is None else ([finished], len(finished))
        with (
            model.evaluating(),
            Progress(f"L_{self.samples}", count_examples(self.source), "examples", skip) as progress,
        ):
            for batch in witness.watch(ordered_batches(model, self.source, self.batch_size, self.seed)):
                context, state = model.observe(batch.condition, state)
                if (skip := skip - len(batch)) < 0:
                    parts.append(self._score(batch, context))
                    on_batch(parts)
                    progress.advance(len(batch))
        return Estimate.from_table(torch.cat(parts), self.samples, witness.scored())

    def _score(self, batch: Batch, context: Tensor | None) -> Tensor:
        summary, key = WeightSummary(len(batch), self.samples), streams.stream(self.seed, "evaluation noise")
        chunk = self.chunk_size or _default_chunk_size(batch, self.backend)
        for first in range(0, self.samples, chunk):
            noise = streams.KeyedNoise(key, batch.examples, range(first, min(first + chunk, self.samples)))
            summary.add(self.log_weights(batch, context, noise))
        check_finite(summary.bound(), batch)
        return summary.table()


def _reference(model: Model) -> LogWeights:
    return lambda batch, context, noise: model.weigh(batch.x, noise, context)


def _fused(model: Model) -> LogWeights:
    evaluator = binding.Evaluator(model)
    return lambda batch, _, noise: evaluator.log_weights(batch.x, noise)


def _rows_at_once(cells_in_a_row: int, backend: str) -> int:
    # Hidden layers take room too, however narrow the data are.
    return min(max(1, CELLS_AT_ONCE[backend] // max(cells_in_a_row, 512)), MAX_ROWS)


def _default_batch_size(source: Any, samples: int, backend: str) -> int:
    if not isinstance(source, Split):
        return 20
    rows = _rows_at_once(source.values[0].numel(), backend)
    return min(max(rows // samples, min(rows, 16)), 1000)


def _default_chunk_size(batch: Batch, backend: str) -> int:
    return max(1, _rows_at_once(batch.x[0].numel(), backend) // len(batch))


def check_finite(bound: Tensor, batch: Batch) -> None:
    if not bound.isfinite().all():
        example = batch.examples[int((~bound.isfinite()).nonzero()[0])] + 1
        raise IwaeError(
            f"The log-likelihood of example {example} is not finite. "
            "Check that example for extreme values, and the model for weights that have diverged."
        )
