"""Training a table's model with no setting to choose, and calibrating its filling on cells that it has not seen."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from iwae import __version__
from iwae.base.validation import check_count
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.models.architectures import build_model
from iwae.models.model import Model
from iwae.models.run import Run
from iwae.runs.plan import Request, StageChange, plan_run
from iwae.runs.recipes import Facts, best_epochs
from iwae.sheets.columns import Column
from iwae.tables.filling import MOST_PROBES, Filler, hide
from iwae.training.hooks import ShowProgress
from iwae.training.loop import Training
from iwae.training.resuming import Resume
from iwae.training.schedule import AnyStage, Schedule

HIDDEN_SHARE, STAGES_WITH_HIDDEN_CELLS = 0.12, 6
SAVE_SECONDS = 3.0


def resume_files(data: Data, seed: int, folder: Path) -> list[Path]:
    """Where the two parts of training keep their progress. The names depend on all that decides the result."""
    key = hashlib.sha256(repr((data.schema, seed, __version__)).encode()).hexdigest()[:16]
    return [folder / f".iwae-{key}-{part}.safetensors" for part in (1, 2)]


def train_on(data: Data, seed: int, device: str = "cpu", epochs: int | None = None, resume: Sequence[Path] = ()) -> Run:
    """Trains a table's model. Some cells stay hidden until the filler is calibrated, and then are learnt too."""
    train, columns = data.train, data.schema.modelled
    lengths = [] if epochs is None else best_epochs(check_count("epochs", epochs))
    request = Request(settings={"seed": seed}, changes=[StageChange(epochs=count) for count in lengths])
    plan, hidden = plan_run(request, Facts("table", len(train))), torch.zeros(train.shape, dtype=torch.bool)
    hidden[: 2 * MOST_PROBES] = hide(train.values[: 2 * MOST_PROBES], HIDDEN_SHARE, seed)
    shown = replace(train, values=train.values.masked_fill(hidden, torch.nan))
    run, stages, files = Run(build_model(data, seed=seed, **plan.network)), plan.stages, iter(resume)

    def go_on(rows: Split, part: Sequence[AnyStage], title: str) -> None:
        training = Training(run, Data(rows), Schedule(part, plan.settings, run.epoch), "reference", device)
        training.train([ShowProgress(title)], Resume(next(files), SAVE_SECONDS) if resume else None)

    go_on(shown, stages[:STAGES_WITH_HIDDEN_CELLS], "Training")
    early = Filler.around(run.model, columns, shown.values)
    early.calibrate(train.values, hidden, shown.values)
    run.model.seen_rows = ()  # the rows with hidden cells are in no file
    go_on(train, stages[STAGES_WITH_HIDDEN_CELLS:], "Finishing")
    run.table_state = Filler.around(run.model, columns, train.values, early.state).state
    return run


def calibrated_filler(model: Model, columns: Sequence[Column], train: Tensor, unseen: Tensor | None) -> Filler:
    """Calibrates a trained model on cells of `unseen` rows or, without those, of `train`."""
    filler = Filler.around(model, columns, train)
    probes = train if unseen is None else unseen.repeat(min(8, MOST_PROBES // len(unseen) + 1), 1)
    hidden = hide(probes, HIDDEN_SHARE, seed=0)
    filler.calibrate(probes, hidden, train.masked_fill(hidden, torch.nan) if unseen is None else train)
    return filler
