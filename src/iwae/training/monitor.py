"""The cheap check after each epoch. It is the same for every k, seed and preset, so that curves can be compared."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from iwae.core import streams
from iwae.core.batches import as_source, ordered_batches
from iwae.core.data import Data, Split
from iwae.core.errors import DivergedError, IwaeError
from iwae.core.model import Model
from iwae.core.moments import ACTIVE_FROM, posterior_mean_moments
from iwae.core.run import Run
from iwae.training.threads import one_thread

SAMPLES = 5
VALIDATION_EXAMPLES, ACTIVITY_EXAMPLES = 1000, 500  # of splits in memory; a Dataset or DataLoader is read whole

Metric = Callable[[Run], float]


class EpochMonitor:
    def __init__(self, model: Model, data: Data, batch_size: int, metrics: Mapping[str, Metric] | None = None) -> None:
        self.metrics, self.batch_size = dict(metrics or {}), batch_size
        self.validation = None if data.validation is None else as_source(data.validation, model.description)
        if isinstance(self.validation, Split):
            self.validation, self.batch_size = self.validation[:VALIDATION_EXAMPLES], 200
        flat = isinstance(data.train, Split) and None not in model.units
        self.activity_examples = data.train[:ACTIVITY_EXAMPLES] if flat else None
        self.names = ["epoch", "step", "k", "lr", "train_nll"]
        self.names += ["validation_nll"] * (self.validation is not None)
        self.names += [f"active_units_{layer + 1}" for layer in range(len(model.units)) if flat]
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
        with one_thread() if run.model.architecture["kind"] == "mlp" else nullcontext():
            if self.validation is not None:
                values.append(self._validation_nll(run.model))
                if math.isnan(values[-1]):
                    raise DivergedError(run.step)
            if self.activity_examples is not None:
                variances = posterior_mean_moments(run.model, self.activity_examples, seed=0)[1]
                values += [int((variance >= ACTIVE_FROM).sum()) for variance in variances]
        with run.model.evaluating():
            values += [float(metric(run)) for metric in self.metrics.values()]
        return dict(zip(self.names, values, strict=True))

    def _validation_nll(self, model: Model) -> float:
        total, count, state = 0.0, 0, None
        with model.evaluating():
            for batch in ordered_batches(model, self.validation, self.batch_size, seed=0):
                context, state = model.observe(batch.condition, state)
                noise = streams.KeyedNoise(streams.stream(0, "monitor"), batch.examples, range(SAMPLES))
                total += float(model.weigh(batch.x, noise, context).logsumexp(1).cpu().double().sum())
                count += len(batch)
        return math.log(SAMPLES) - total / count
