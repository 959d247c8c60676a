"""The check between epochs: the validation bound and the active units.

It is the same for every k, seed and preset, so that curves can be compared. It takes at most about a tenth of training
time: where epochs are short it is made only every few, and the rows between repeat its last figures.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import DivergedError, IwaeError
from iwae.base.progress import log
from iwae.data.batches import Batch, count_examples, ordered_batches
from iwae.data.dataset import Data
from iwae.data.inputs import model_input
from iwae.data.splits import Split
from iwae.kernels.common.choice import model_obstacle
from iwae.models.chunking import Chunker
from iwae.models.extreme_values import extreme_cells
from iwae.models.image_statistics import image_statistics
from iwae.models.model import Model
from iwae.models.moments import ACTIVE_FROM, posterior_mean_moments
from iwae.models.run import Run
from iwae.training import distributed
from iwae.training.settings import Settings
from iwae.training.threads import one_thread

SAMPLES = 5
MOST_VALIDATION_EXAMPLES, MOST_TRAINING_EXAMPLES = 1000, 500  # of splits in memory; a Dataset is read whole
FEWEST_EXAMPLES, FEWEST_SEEN = 100, 30
FEWEST_USUAL, MOST_USUAL = 50, 250  # images from each split
# Costs are counted in forward passes of one sample, and never timed, so that a run does not depend on the clock.
TIME_SHARE, CHECK_OVERHEAD, STEP_OVERHEAD = 0.05, 600, 60

Metric = Callable[[Run], float]


class Validation:
    def __init__(self, model: Model, data: Data, metrics: Mapping[str, Metric] | None = None) -> None:
        self.metrics, self.training_size = dict(metrics or {}), count_examples(data.train)
        self.validation = None if data.validation is None else model_input(data.validation, model.schema)
        if isinstance(self.validation, Split):
            self.validation = monitored_rows(model, self.validation, self.training_size, say=True)
        flat, size = isinstance(data.train, Split), count_examples(self.validation) or MOST_TRAINING_EXAMPLES
        size, self.activity_examples, self.seen = min(size, MOST_TRAINING_EXAMPLES), None, None
        if flat:
            self.activity_examples = model_input(data.train.subset(max(size, FEWEST_EXAMPLES)), model.schema)
        if paired := flat and self.validation is not None:
            self.seen = monitored_rows(model, model_input(data.train.subset(max(size, FEWEST_SEEN)), model.schema))
        self.compared_images = _compared_images(model, data.train, self.validation)
        self.names = ["epoch", "step", "k", "lr", "train_nll"]
        self.names += ["validation_nll"] * (self.validation is not None)
        self.names += [f"active_units_{layer + 1}" for layer in range(len(model.units)) if flat]
        self.names += ["seen_nll"] * paired  # the validation bound on training examples; the gap is overfitting
        for name, metric in self.metrics.items():
            if name in self.names or not callable(metric):
                raise IwaeError(f"The metric {name!r} should be a function of the run, with a name of its own.")
        self.names += self.metrics

    def interval(self, settings: Settings, backend: str) -> int:
        """Returns the number of epochs from one check to the next."""
        if self.training_size is None:
            return 1
        validation, seen, activity = (
            count_examples(own) or 0 for own in (self.validation, self.seen, self.activity_examples)
        )
        check = SAMPLES * (validation + seen) + activity + CHECK_OVERHEAD
        example = 0.6 + 0.3 * settings.k if backend == "fused" else 2 * settings.k + STEP_OVERHEAD / settings.batch_size
        return math.ceil(check / (TIME_SHARE * example * self.training_size))

    def row(self, run: Run, check: bool = True) -> dict[str, float]:
        """Returns the record of the epoch that is ending."""
        position, last = run.position, run.history[-1] if run.history else {}
        values: list[Any] = [position.epoch + 1, position.step, run.k, run.lr, -position.bound_sum / position.examples]
        checked = self.names[len(values) : len(self.names) - len(self.metrics)]
        streams.seed_globals(streams.stream(0, "monitor"))
        values += self._check(run) if check or not last.keys() >= set(checked) else [last[name] for name in checked]
        with run.model.evaluating() if self.metrics else nullcontext():
            values += [float(metric(run)) for metric in self.metrics.values()]
        return dict(zip(self.names, values, strict=True))

    def _check(self, run: Run) -> list[float]:
        values = []
        with one_thread() if model_obstacle(run.model) is None else nullcontext():
            if self.validation is not None:
                values.append(_nll(run.model, self.validation))
                if math.isnan(values[-1]):
                    raise DivergedError(run.step, run=run)
            if self.activity_examples is not None:
                variances = posterior_mean_moments(run.model, self.activity_examples, seed=0)[1]
                values += [int((variance >= ACTIVE_FROM).sum()) for variance in variances]
            if self.seen is not None:
                values.append(_nll(run.model, self.seen))
            statistics = [image_statistics(run.model, images) for images in self.compared_images]
            run.model.usual_images = torch.cat(statistics).numpy() if statistics else None
        return values


def _compared_images(model: Model, train: Any, validation: Any) -> list[Split]:
    """The images that `score_images` compares with. Training images fit too well to outnumber the others by much."""
    if model.schema.image_shape is None or model.has_own_context or not isinstance(train, Split):
        return []
    held_out = [validation.subset(MOST_USUAL)] if isinstance(validation, Split) else []
    count = max(len(held_out[0]), FEWEST_USUAL) if held_out else 2 * MOST_USUAL
    return [*held_out, model_input(train.subset(count), model.schema)]


def _nll(model: Model, examples: Any) -> float:
    def bounds(batch: Batch, context: Tensor | None) -> Tensor:
        noise = streams.KeyedNoise(streams.stream(0, "monitor"), batch.examples, range(SAMPLES))
        return model.infer(batch.x, noise, SAMPLES, context).log_weights.logsumexp(1).cpu().double()

    with model.evaluating():
        each = torch.cat(list(Chunker(model).over(examples, bounds, seed=0, samples=SAMPLES)))
    total, count = float(each.sum()), len(each)
    if distributed.divides(examples):
        total, count = distributed.total(model.like.new_tensor([total, count])).tolist()
    return math.log(SAMPLES) - total / count


def monitored_rows(model: Model, split: Split, training_size: int | None = None, say: bool = False) -> Split:
    """Returns the rows to check. One with an extreme value would outweigh all others, and so is left out."""
    split = split.subset(min(max((training_size or 10**6) // 4, FEWEST_EXAMPLES), MOST_VALIDATION_EXAMPLES))
    extreme: dict[int, str] = {}
    for batch in () if split.dynamic else ordered_batches(split, model.schema, len(split), seed=0):
        extreme |= extreme_cells(model, batch.to(model.like))
    if not extreme or len(extreme) == len(split):
        return split
    if say:
        log.warning(f"The validation bound leaves out {len(extreme)} row(s). {next(iter(extreme.values()))}")
    return split[~np.isin(split.rows, list(extreme))]
