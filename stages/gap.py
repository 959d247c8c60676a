"""Splits the inference gap into approximation and amortisation."""

from typing import Any

from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.estimate import Estimate
    from iwae.evaluation.gap import STEPS, inference_gap
    from iwae.evaluation.target import annealing_obstacle
    from iwae.pipeline.analysis import studying

    with studying(stage, MAIN.trained, settings) as study:
        model, examples = study.run.model, study.scored("test")
        if obstacle := annealing_obstacle(model, examples):
            return {"not_run": obstacle}
        log_p = Estimate.load(MAIN.results / "ais/best.safetensors")
        return inference_gap(model, examples, log_p, steps=settings["steps"] or STEPS, seed=study.seed).metrics()


def main(stage: Stage) -> None:
    run_if_on(stage, stage.name, analyse)
