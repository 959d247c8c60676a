"""The test NLL against the number of units kept."""

from typing import Any

from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.activity import Activity
    from iwae.evaluation.units_curve import nll_by_units_kept
    from iwae.pipeline.analysis import studying

    with studying(stage, MAIN.trained, settings) as study:
        examples, activity = study.scored("test"), Activity.load(MAIN.results / "activity.safetensors")
        curve = nll_by_units_kept(study.run.model, activity, examples, study.samples, study.seed, study.backend)
    return {"kept": curve, "examples": len(examples), "samples": study.samples}


def main(stage: Stage) -> None:
    run_if_on(stage, stage.name, analyse)
