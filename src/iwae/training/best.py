"""`recipe=best`: the model and the training that have done best for each kind of data."""

import itertools
import math
from typing import Any

from iwae.base.devices import has_fast_bf16
from iwae.data.schema import Schema
from iwae.training.recipes import Recipe, make_stage

# Of the steps, and of the highest rate: it holds for a third of the run, and then falls to nearly nothing.
SHARES = (0.1, 0.25, 0.15, 0.13, 0.12, 0.1, 0.08, 0.07)
RATES = (1.0, 1.0, 0.85, 0.64, 0.45, 0.28, 0.14, 0.04)
ONE_SAMPLE_STAGES = 7
TABLE_K = 4  # samples for each row, where a table gets its model without the user naming one
MOST_TYPED_COLUMNS = 500
STEADY = {"optimizer": "soap", "shuffle": True, "warmup_steps": 50, "average": 0.99, "clip_spikes": 3.0}


def best_likelihood(schema: Schema) -> str:
    if schema.image_shape is None:
        return "mixed" if (schema.features or 0) <= MOST_TYPED_COLUMNS else schema.likelihood
    return "logistic_mixture" if schema.likelihood == "discretised" else schema.likelihood


def best_recipe(schema: Schema, examples: int | None, device: str = "cpu") -> Recipe:
    examples = examples or 50_000
    if schema.image_shape is None:
        return _for_a_table(schema, examples)
    settings: dict[str, Any] = STEADY | {"batch_size": 128, "kl_weight": [[0, 0.3], [500, 1.0]]}
    settings["precision"] = "bf16" if has_fast_bf16(device) else None
    epochs = min(300, math.ceil(45_000 * 128 / examples))
    stages = [
        make_stage(n, 8e-3 * rate, 1 if i < ONE_SAMPLE_STAGES else None) for i, (n, rate) in enumerate(shaped(epochs))
    ]
    return Recipe(tuple(stages), settings, eps=1e-8, network={"kind": "ladder", "hidden": [48], "prior": "flow"})


def _for_a_table(schema: Schema, examples: int) -> Recipe:
    large = examples > 50_000
    batch_size, steps = 512 if large else 128, 800 * min(max((examples / 1000) ** 0.5, 0.4), 8 if large else 5)
    epochs = max(round(steps / math.ceil(examples / batch_size)), 3)
    stages = [make_stage(count, 5e-3 * rate) for count, rate in shaped(min(epochs, 400, 2 * examples))]
    settings = STEADY | {"batch_size": batch_size, "hide_cells": 0.5}
    return Recipe(tuple(stages), settings, eps=1e-8, network={"kind": "table", "prior": "mixture"}, brief=True)


def shaped(epochs: int) -> list[tuple[int, float]]:
    ends = [round(epochs * share) for share in itertools.accumulate(SHARES, initial=0.0)]
    return [(end - start, rate) for (start, end), rate in zip(itertools.pairwise(ends), RATES, strict=True)]
