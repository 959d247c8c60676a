"""Splits the inference gap into approximation and amortisation."""

from typing import Any

from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.estimate import Estimate
    from iwae.evaluation.gap import STEPS, inference_gap
    from stages.common.loading import load_inputs

    run, data = load_inputs(MAIN.trained, settings["device"])
    examples, log_p = data.test[: settings["examples"]], Estimate.load(MAIN.results / "ais/best.safetensors")
    return inference_gap(run.model, examples, log_p, steps=settings["steps"] or STEPS, seed=settings["seed"]).metrics()


def main(stage: Stage) -> None:
    run_if_on("gap", analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
