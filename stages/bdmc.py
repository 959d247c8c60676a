"""Bounds the error of AIS from both sides, on data that the model simulates."""

from typing import Any

from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.annealing import STEPS, bdmc
    from iwae.evaluation.estimate import rounded, standard_error
    from stages.common.loading import load_inputs

    run, _ = load_inputs(MAIN.trained, settings["device"])
    steps = settings["steps"] or STEPS
    lower, upper = bounds = bdmc(run.model, settings["examples"], steps=steps, seed=settings["seed"])
    figures = {"nll_low": -upper.mean, "nll_high": -lower.mean, "gap": bounds.gap}
    figures["gap_stderr"] = standard_error(upper.per_example - lower.per_example)
    return rounded(figures) | {"examples": settings["examples"], "steps": steps}


def main(stage: Stage) -> None:
    run_if_on("bdmc", analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
