"""Training a model for one table, with no setting to choose."""

from dataclasses import replace
from typing import Any

import torch

from iwae.base.validation import check_count
from iwae.data.splits import Data
from iwae.models.architectures import build_model
from iwae.models.run import Run
from iwae.tables.filling import MOST_PROBES, Filler, hide
from iwae.training.best import best_recipe, shaped
from iwae.training.course import Course
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training

K, HIDDEN_SHARE, STAGES_WITH_HIDDEN_CELLS = 4, 0.12, 6


def train_on(data: Data, seed: int, device: str = "cpu", epochs: int | None = None) -> tuple[Run, Filler]:
    """Some cells stay hidden until the filler is calibrated on them. The last stages then learn from those too."""
    train, columns = data.train, data.schema.modelled
    recipe, hidden = best_recipe(data.schema, len(train)), torch.zeros(train.shape, dtype=torch.bool)
    hidden[: 2 * MOST_PROBES] = hide(train.values[: 2 * MOST_PROBES], HIDDEN_SHARE, seed)
    shown = replace(train, values=train.values.masked_fill(hidden, torch.nan))
    run, settings = Run(build_model(data, seed=seed, **recipe.network)), recipe.resolve(k=K, seed=seed)

    stages = recipe.stages
    if epochs is not None:
        stages = tuple(
            stage._replace(epochs=count)
            for stage, (count, _) in zip(stages, shaped(check_count("epochs", epochs)), strict=True)
        )

    def go_on(rows: Any, part: Any, title: str) -> None:
        Training(run, Data(rows), Course(part, settings, run.epoch), "reference", device).train([ShowProgress(title)])

    go_on(shown, stages[:STAGES_WITH_HIDDEN_CELLS], "Training")
    early = Filler.around(run.model, columns, shown.values)
    early.calibrate(train.values, hidden)
    go_on(train, stages[STAGES_WITH_HIDDEN_CELLS:], "Finishing")
    return run, Filler.around(run.model, columns, train.values, early.state)
