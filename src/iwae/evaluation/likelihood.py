"""The importance-weighted estimate of log p(x): L_k with a large k."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.devices import cells_at_once
from iwae.base.errors import IwaeError
from iwae.base.progress import Progress, log
from iwae.base.validation import check_count
from iwae.data.batches import Batch, count_examples
from iwae.data.inputs import model_input
from iwae.data.splits import Split
from iwae.evaluation.estimate import Estimate, Witness
from iwae.evaluation.journal import Slot
from iwae.evaluation.weights import WeightSummary
from iwae.kernels.common.choice import choose_backend, model_obstacle
from iwae.kernels.evaluate import binding
from iwae.models.model import Model, check_model
from iwae.models.wild_cells import name_cell, wild_cells

# Work in one call on the CPU. For PyTorch the cells bound the memory; for the native code, the wait for Ctrl-C.
CELLS_AT_ONCE = {"reference": 2**20, "fused": 2**26}
MAX_ROWS = 2**17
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
        self.model, self.source = model, model_input(x, model.schema)
        self.samples, self.seed = check_count("samples", samples), check_count("seed", seed, least=0)
        self.backend = choose_backend(backend, "Evaluation", lambda: model_obstacle(model), binding.library)
        self.log_weights = _fused(model) if self.backend == "fused" else _reference(model)
        # Latent maps come with wide feature maps. Past 32 MB, malloc asks the system for each anew, which is slow.
        width = 2 if any(len(shape) > 1 for shape in model.shapes) else 1
        self.cells = cells_at_once(model.like.device, CELLS_AT_ONCE[self.backend] // width)
        default = _default_batch_size(self.source, samples, self.cells)
        self.batch_size = default if batch_size is None else check_count("batch_size", batch_size)
        self.chunk_size = None if chunk_size is None else check_count("chunk_size", chunk_size)

    def run(self) -> Estimate:
        model, witness, slot = self.model, Witness(self.model, self.source), Slot()
        parts, wild = list(slot.saved.values()), dict[int, str]()
        skip, total = sum(map(len, parts)), count_examples(self.source)
        with model.evaluating(), Progress(f"L_{self.samples}", total, "examples", skip) as progress:
            for batch, context in witness.batches(self.batch_size, self.seed):
                wild |= wild_cells(model, batch)
                if (skip := skip - len(batch)) < 0:
                    parts.append(self._score(batch, context))
                    slot.keep(lambda: {"table": torch.cat(parts)})
                    progress.advance(len(batch))
        if wild:
            log.warning(
                f"{len(wild):,} example(s) hold a wild cell, and may decide the mean. {next(iter(wild.values()))}"
            )
        return Estimate.from_table(torch.cat(parts), self.samples, witness.scored())

    def _score(self, batch: Batch, context: Tensor | None) -> Tensor:
        summary, key = WeightSummary(len(batch), self.samples), streams.stream(self.seed, "evaluation noise")
        chunk = self.chunk_size or _default_chunk_size(batch, self.cells)
        for first in range(0, self.samples, chunk):
            noise = streams.KeyedNoise(key, batch.addresses, range(first, min(first + chunk, self.samples)))
            summary.add(self.log_weights(batch, context, noise))
        return finite_table(summary, self.model, batch)


def _reference(model: Model) -> LogWeights:
    return lambda batch, context, noise: model.infer(batch.x, noise, len(noise.samples), context).log_weights


def _fused(model: Model) -> LogWeights:
    evaluator = binding.Evaluator(model)
    return lambda batch, _, noise: evaluator.log_weights(batch.x, noise)


def _rows_at_once(cells_in_a_row: int, cells: int) -> int:
    # Hidden layers take room too, however narrow the data are.
    return min(max(1, cells // max(cells_in_a_row, 512)), MAX_ROWS)


def _default_batch_size(source: Any, samples: int, cells: int) -> int:
    if not isinstance(source, Split):
        return 20
    rows = _rows_at_once(source.values[0].numel(), cells)
    return min(max(rows // samples, min(rows, 16)), 1000)


def _default_chunk_size(batch: Batch, cells: int) -> int:
    return max(1, _rows_at_once(batch.x[0].numel(), cells) // len(batch))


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
