"""The importance-weighted estimate of log p(x): L_k with a large k."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.progress import Progress, log
from iwae.base.validation import check_count
from iwae.data.batches import Batch, count_examples
from iwae.data.inputs import model_input
from iwae.evaluation.estimate import Estimate, Witness
from iwae.evaluation.resuming import Slot
from iwae.evaluation.weights import WeightSummary
from iwae.kernels.common.choice import choose_backend, model_obstacle
from iwae.kernels.evaluate import binding
from iwae.models.chunking import MOST_ROWS, Chunker, Part, read_at_once
from iwae.models.extreme_values import extreme_cells, name_cell
from iwae.models.model import Model, check_model

FUSED_VALUES = 2**26  # in one native call, which bounds the wait for Ctrl-C
FEWEST_EXAMPLES = 16  # in a call, so that the encoder's products are not thin
LOWEST = torch.finfo(torch.float32).min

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
    """Estimates log p(x) by importance sampling. The result is a lower bound, and the NLL is minus its `mean`.

    Args:
        model: Any model of this library.
        x: A split such as `data.test`, anything that `load_dataset` takes, or a `Dataset` or `DataLoader`.
        samples: Importance samples for each example. More give a tighter bound.
        seed: Draws the noise, and the pixels of dynamically binarised data.
        backend: `auto`, `fused` (the native kernels) or `reference` (PyTorch).
        batch_size: The most examples at a time. By default, as many as suit the model's width.
        chunk_size: The most samples at a time. Like `batch_size`, it changes the result only by rounding.

    Returns:
        An estimate with `.mean`, `.stderr` and `.per_example`, in nats.

    Examples:
        >>> data = iwae.load_dataset("mnist")
        >>> iwae.log_likelihood(iwae.mlp(data), data.test[:20], samples=10).per_example.shape
        torch.Size([20])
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
        self.model, self.source = model, model_input(x, model.schema)
        self.samples, self.seed = check_count("samples", samples), check_count("seed", seed, least=0)
        self.backend = choose_backend(backend, "Evaluation", lambda: model_obstacle(model), binding.library)
        self.log_weights = _fused(model) if self.backend == "fused" else _reference(model)
        self.batch_size = read_at_once(x) if batch_size is None else check_count("batch_size", batch_size)
        self.chunk_size = samples if chunk_size is None else check_count("chunk_size", chunk_size)
        fused_rows = min(FUSED_VALUES // (model.schema.features or 1) + 1, MOST_ROWS)
        self.chunker = Chunker(model, fused_rows if self.backend == "fused" else None)

    def run(self) -> Estimate:
        model, witness, slot = self.model, Witness(self.model, self.source), Slot()
        parts, extreme = list(slot.saved.values()), dict[int, str]()
        done, total = sum(map(len, parts)), count_examples(self.source)

        def unscored(skip: int) -> Iterator[Part]:
            for batch, context in witness.batches(self.batch_size, self.seed):
                extreme.update(extreme_cells(model, batch))
                yield batch[skip:], None if context is None else context[skip:]
                skip = max(skip - len(batch), 0)

        with model.evaluating(), Progress(f"L_{self.samples}", total, "examples", done) as progress:
            for part in self.chunker.map(self._score, unscored(done), self.samples, FEWEST_EXAMPLES):
                parts.append(part)
                slot.keep(lambda: {"table": torch.cat(parts)})
                progress.advance(len(part))
        if extreme:
            first = next(iter(extreme.values()))
            log.warning(f"{len(extreme):,} example(s) hold an extreme value, and may decide the mean. {first}")
        return Estimate.from_table(torch.cat(parts), self.samples, witness.scored())

    def _score(self, batch: Batch, context: Tensor | None) -> Tensor:
        summary, key = WeightSummary(len(batch), self.samples), streams.stream(self.seed, "evaluation noise")
        chunk = min(self.chunk_size, max(1, self.chunker.rows(batch, context) // len(batch)))
        for first in range(0, self.samples, chunk):
            noise = streams.KeyedNoise(key, batch.addresses, range(first, min(first + chunk, self.samples)))
            summary.add(self.log_weights(batch, context, noise))
        return finite_table(summary, self.model, batch)


def _reference(model: Model) -> LogWeights:
    return lambda batch, context, noise: model.infer(batch.x, noise, len(noise.samples), context).log_weights


def _fused(model: Model) -> LogWeights:
    evaluator = binding.Evaluator(model)
    return lambda batch, _, noise: evaluator.log_weights(batch.x, noise)


def finite_table(summary: WeightSummary, model: Model, batch: Batch) -> Tensor:
    """An example whose weights overflow gets the lowest score that there is, and the others keep theirs."""
    table = summary.table()
    for row in (~summary.bound().isfinite()).nonzero().flatten().tolist():
        sizes = model.likelihood.encoder_input(batch.x[row : row + 1]).abs()
        if not all(parameter.isfinite().all() for parameter in model.parameters()) or sizes.max() <= 1:
            raise IwaeError(
                f"The log-likelihood of example {batch.examples[row] + 1} is not finite. "
                "Check the model for weights that have diverged."
            )
        sizes = sizes if sizes.numel() == batch.x[row].numel() else batch.x[row].nan_to_num(0.0).abs()
        log.warning(f"{name_cell(model, batch, row, int(sizes.argmax()))}. Its score overflows, and is {LOWEST:.3g}.")
        table[row] = table.new_tensor([0, 1, torch.nan] + [LOWEST] * (table.shape[1] - WeightSummary.FIRST_BOUND))
    return table
