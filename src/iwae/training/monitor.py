"""The cheap check after each epoch. It is the same for every k, seed and preset, so that curves can be compared."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from iwae.base import streams
from iwae.base.errors import DivergedError, IwaeError
from iwae.base.progress import log
from iwae.data.batches import Batch
from iwae.data.inputs import model_input
from iwae.data.splits import Data, Split
from iwae.kernels.common.choice import model_obstacle
from iwae.models.model import Model
from iwae.models.moments import ACTIVE_FROM, posterior_mean_moments
from iwae.models.run import Run
from iwae.models.wild_cells import wild_cells
from iwae.training import distributed
from iwae.training.threads import one_thread

SAMPLES = 5
VALIDATION_EXAMPLES, TRAINING_EXAMPLES = 1000, 500  # of splits in memory; a Dataset or DataLoader is read whole

Metric = Callable[[Run], float]


class EpochMonitor:
    def __init__(self, model: Model, data: Data, batch_size: int, metrics: Mapping[str, Metric] | None = None) -> None:
        self.metrics, self.batch_size = dict(metrics or {}), batch_size
        self.validation = None if data.validation is None else model_input(data.validation, model.schema)
        if isinstance(self.validation, Split):
            self.validation, self.batch_size = monitored_rows(model, self.validation, say=True), 200
        flat = isinstance(data.train, Split)
        self.activity_examples = model_input(data.train[:TRAINING_EXAMPLES], model.schema) if flat else None
        paired = isinstance(self.activity_examples, Split) and self.validation is not None
        self.seen = monitored_rows(model, self.activity_examples) if paired else None  # type: ignore[arg-type]
        self.names = ["epoch", "step", "k", "lr", "train_nll"]
        self.names += ["validation_nll"] * (self.validation is not None)
        self.names += [f"active_units_{layer + 1}" for layer in range(len(model.units)) if flat]
        self.names += ["seen_nll"] * paired  # the validation bound on training examples; the gap is overfitting
        for name, metric in self.metrics.items():
            if name in self.names or not callable(metric):
                raise IwaeError(f"The metric {name!r} should be a function of the run, with a name of its own.")
        self.names += self.metrics

    def row(self, run: Run) -> dict[str, float]:
        """The record of the epoch that is ending."""
        position = run.position
        values: list[Any] = [position.epoch + 1, position.step, run.k, run.lr]
        values.append(-position.bound_sum / position.examples)
        streams.seed_globals(streams.stream(0, "monitor"))
        with one_thread() if model_obstacle(run.model) is None else nullcontext():
            if self.validation is not None:
                values.append(self._nll(run.model, self.validation))
                if math.isnan(values[-1]):
                    raise DivergedError(run.step)
            if self.activity_examples is not None:
                variances = posterior_mean_moments(run.model, self.activity_examples, seed=0)[1]
                values += [int((variance >= ACTIVE_FROM).sum()) for variance in variances]
            if self.seen is not None:
                values.append(self._nll(run.model, self.seen))
        with run.model.evaluating():
            values += [float(metric(run)) for metric in self.metrics.values()]
        return dict(zip(self.names, values, strict=True))

    def _nll(self, model: Model, examples: Any) -> float:
        total, count = 0.0, 0
        with model.evaluating():
            for batch, context in model.batches(examples, self.batch_size, seed=0):
                noise = streams.KeyedNoise(streams.stream(0, "monitor"), batch.examples, range(SAMPLES))
                total += float(
                    model.infer(batch.x, noise, SAMPLES, context).log_weights.logsumexp(1).cpu().double().sum()
                )
                count += len(batch)
        if distributed.divides(examples):
            total, count = distributed.total(model.like.new_tensor([total, count])).tolist()
        return math.log(SAMPLES) - total / count


def monitored_rows(model: Model, split: Split, say: bool = False) -> Split:
    """Without rows that hold a wild cell: one would outweigh all others, and so choose the best checkpoint."""
    split = split[:VALIDATION_EXAMPLES]
    wild = {} if split.dynamic else wild_cells(model, Batch(split.observed(), split.rows).to(model.like))
    if not wild or len(wild) == len(split):
        return split
    if say:
        log.warning(f"The validation bound leaves out {len(wild)} row(s). {next(iter(wild.values()))}")
    return split[~np.isin(split.rows, list(wild))]
