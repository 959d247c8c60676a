"""The test NLL against the number of units kept."""

from typing import Any

from iwae.core.progress import log
from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.activity import Activity
    from iwae.evaluation.units_curve import nll_by_units_kept
    from iwae.evaluation.wiring import NotPrunable
    from stages.common.loading import load_inputs

    run, data = load_inputs(MAIN.trained, settings["device"])
    examples, activity = data.test[: settings["examples"]], Activity.load(MAIN.results / "activity.safetensors")
    try:
        curve = nll_by_units_kept(
            run.model, activity, examples, settings["samples"], settings["seed"], settings["backend"]
        )
    except NotPrunable as reason:
        log.warning(reason)
        return {"not_pruned": str(reason)}
    return {"kept": curve, "examples": len(examples), "samples": settings["samples"]}


def main(stage: Stage) -> None:
    run_if_on("units_curve", analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
