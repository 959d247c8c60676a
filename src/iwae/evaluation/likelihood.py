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
    check_model(model)
    samples, seed = check_count("samples", samples), check_count("seed", seed, least=0)
    source = as_source(x, model.description)
    backend = choose_backend(backend, "Evaluation", lambda: model_obstacle(model), binding.library)
    log_weights = _fused(model) if backend == "fused" else _reference(model)
    if batch_size is None:
        batch_size = _default_batch_size(source, samples, backend)
    key, witness, state = streams.stream(seed, "evaluation noise"), Witness(model, source), None
    columns: dict[str, list[Tensor]] = {"bound": [], "variance": [], "ess": [], "pareto_k": []}
    totals: dict[int, float] = {}
    with model.evaluating(), Progress(f"L_{samples}", count_examples(source), "examples") as progress:
        for batch in witness.watch(ordered_batches(model, source, check_count("batch_size", batch_size), seed)):
            context, state = model.observe(batch.condition, state)
            summary = WeightSummary(len(batch), samples)
            chunk = _default_chunk_size(batch, backend) if chunk_size is None else check_count("chunk_size", chunk_size)
            for first in range(0, samples, chunk):
                noise = streams.KeyedNoise(key, batch.examples, range(first, min(first + chunk, samples)))
                summary.add(log_weights(batch, context, noise))
            _check_finite(summary.bound(), batch)
            results = (
                summary.bound(),
                summary.monte_carlo_variance(),
                summary.effective_sample_size(),
                summary.pareto_k(),
            )
            for column, result in zip(columns.values(), results, strict=True):
                column.append(result)
            for count, bounds in summary.bounds.items():
                totals[count] = totals.get(count, 0.0) + float(bounds.sum())
            progress.advance(len(batch))
    bound, variance, ess, pareto_k = map(torch.cat, columns.values())
    by_samples = {count: total / len(bound) for count, total in totals.items()}
    estimate = Estimate(bound, samples, variance, ess, pareto_k, witness.scored(), by_samples)
    if warning := estimate.warning():
        log.warning(warning)
    return estimate


def _reference(model: Model) -> LogWeights:
    def log_weights(batch: Batch, context: Tensor | None, noise: streams.KeyedNoise) -> Tensor:
        latents, log_q = model.infer(batch.x, noise, context)
        return model.log_joint(batch.x, latents, context) - log_q

    return log_weights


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


def _check_finite(bound: Tensor, batch: Batch) -> None:
    if not bound.isfinite().all():
        example = batch.examples[int((~bound.isfinite()).nonzero()[0])] + 1
        raise IwaeError(
            f"The log-likelihood of example {example} is not finite. "
            "Check that example for extreme values, and the model for weights that have diverged."
        )
