"""What the stages of the analysis share: a study of the trained model that resumes after a stop."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iwae.evaluation.resuming import resuming
from iwae.evaluation.study import Study
from iwae.pipeline.loading import load_run, prepared_data
from iwae.pipeline.resume_files import SAVE_SECONDS, scores_file
from iwae.pipeline.stage import Settings, Stage


@contextmanager
def studying(stage: Stage, trained: Path, settings: Settings, part: str = "") -> Iterator[Study]:
    """Opens the analysis of a model, which resumes after a stop. `part` tells apart several in one stage."""
    run = load_run(trained, settings.get("device", "cpu"))
    options = {name: settings[name] for name in ("samples", "examples", "seed", "backend") if name in settings}
    with resuming(scores_file(stage.key(part), trained), SAVE_SECONDS):
        yield Study(run, prepared_data().splits(), **options)
