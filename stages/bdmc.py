"""Bounds the error of AIS from both sides, on data that the model simulates."""

from typing import Any

from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.annealing import STEPS, bdmc
    from iwae.evaluation.estimate import rounded, standard_error
    from iwae.pipeline.analysis import studying

    steps = settings["steps"] or STEPS
    with studying(stage, MAIN.trained, settings) as study:
        lower, upper = bounds = bdmc(study.run.model, settings["examples"], steps=steps, seed=study.seed)
    figures = {"nll_low": -upper.mean, "nll_high": -lower.mean, "gap": bounds.gap}
    figures["gap_stderr"] = standard_error(upper.per_example - lower.per_example)
    return rounded(figures) | {"examples": settings["examples"], "steps": steps}


def main(stage: Stage) -> None:
    run_if_on(stage, stage.name, analyse)
