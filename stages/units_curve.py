"""The test NLL against the number of units kept."""

from typing import Any

from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.activity import Activity
    from iwae.evaluation.units_curve import nll_by_units_kept
    from stages.studies import studying

    with studying(stage, MAIN.trained, settings) as study:
        examples, activity = study.split("test")[: study.examples], Activity.load(MAIN.results / "activity.safetensors")
        curve = nll_by_units_kept(study.run.model, activity, examples, study.samples, study.seed, study.backend)
    return {"kept": curve, "examples": len(examples), "samples": study.samples}


def main(stage: Stage) -> None:
    run_if_on(stage, analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
