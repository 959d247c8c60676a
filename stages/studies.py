"""What the stages of the analysis share: the study, and resuming it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from iwae.evaluation.journal import resuming
from iwae.evaluation.study import Study
from stages.common.loading import load_inputs
from stages.common.resume import SAVE_SECONDS, scores_file
from stages.common.runner import Stage


@contextmanager
def studying(stage: Stage, trained: Path, settings: dict[str, Any], part: str = "") -> Iterator[Study]:
    """`part` tells apart the studies of one stage."""
    run, data = load_inputs(trained, settings.get("device", "cpu"))
    options = {name: settings[name] for name in ("samples", "examples", "seed", "backend") if name in settings}
    with resuming(scores_file(stage.key(part), trained), SAVE_SECONDS):
        yield Study(run, data.splits(), **options)
