"""Training a table's model with no setting to choose, and calibrating its filling on cells that it has not seen."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from iwae import __version__
from iwae.base.validation import check_count
from iwae.data.splits import Data, Split
from iwae.models.architectures import build_model
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.sheets.columns import Column
from iwae.tables.filling import MOST_PROBES, Filler, hide
from iwae.training.best import TABLE_K, best_recipe, shaped
from iwae.training.course import Course
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training
from iwae.training.recipes import AnyStage
from iwae.training.resuming import Resume

HIDDEN_SHARE, STAGES_WITH_HIDDEN_CELLS = 0.12, 6
SAVE_SECONDS = 3.0


def resume_files(data: Data, seed: int, folder: Path) -> list[Path]:
    """Where the two parts of training keep their progress. The names depend on all that decides the result."""
    key = hashlib.sha256(repr((data.schema, seed, __version__)).encode()).hexdigest()[:16]
    return [folder / f".iwae-{key}-{part}.safetensors" for part in (1, 2)]


def train_on(data: Data, seed: int, device: str = "cpu", epochs: int | None = None, resume: Sequence[Path] = ()) -> Run:
    """Some cells stay hidden until the filler is calibrated on them. The last stages then learn from those too."""
    train, columns = data.train, data.schema.modelled
    recipe, hidden = best_recipe(data.schema, len(train)), torch.zeros(train.shape, dtype=torch.bool)
    hidden[: 2 * MOST_PROBES] = hide(train.values[: 2 * MOST_PROBES], HIDDEN_SHARE, seed)
    shown = replace(train, values=train.values.masked_fill(hidden, torch.nan))
    run, settings = Run(build_model(data, seed=seed, **recipe.network)), recipe.resolve(k=TABLE_K, seed=seed)
    stages, files = recipe.stages, iter(resume)
    if epochs is not None:
        counts = shaped(check_count("epochs", epochs))
        stages = tuple(stage._replace(epochs=count) for stage, (count, _) in zip(stages, counts, strict=True))

    def go_on(rows: Split, part: Sequence[AnyStage], title: str) -> None:
        training = Training(run, Data(rows), Course(part, settings, run.epoch), "reference", device)
        training.train([ShowProgress(title)], Resume(next(files), SAVE_SECONDS) if resume else None)

    go_on(shown, stages[:STAGES_WITH_HIDDEN_CELLS], "Training")
    early = Filler.around(run.model, columns, shown.values)
    early.calibrate(train.values, hidden, shown.values)
    go_on(train, stages[STAGES_WITH_HIDDEN_CELLS:], "Finishing")
    run.table_state = Filler.around(run.model, columns, train.values, early.state).state
    return run


def calibrated_filler(model: Model, columns: Sequence[Column], train: Tensor, unseen: Tensor | None) -> Filler:
    """For a model that is trained already, on cells of `unseen` rows. Without those, `train` must do for both."""
    filler = Filler.around(model, columns, train)
    probes = train if unseen is None else unseen.repeat(min(8, MOST_PROBES // len(unseen) + 1), 1)
    hidden = hide(probes, HIDDEN_SHARE, seed=0)
    filler.calibrate(probes, hidden, train.masked_fill(hidden, torch.nan) if unseen is None else train)
    return filler
