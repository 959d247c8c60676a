"""Annealed importance sampling on a few test examples, beside the importance-weighted bound."""

from typing import Any

from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.annealing import STEPS, ais
    from iwae.evaluation.comparison import compare
    from iwae.evaluation.estimate import rounded
    from iwae.evaluation.likelihood import Scoring
    from stages.common.loading import load_inputs

    run, data = load_inputs(MAIN.trained, settings["device"])
    examples, steps = data.test[: settings["examples"]], settings["steps"] or STEPS
    annealed = ais(run.model, examples, steps=steps, seed=settings["seed"])
    weighted = Scoring(run.model, examples, settings["samples"], settings["seed"], settings["backend"]).run()
    max(annealed, weighted, key=lambda estimate: estimate.mean).save(MAIN.results / "ais/best.safetensors")
    change = compare(weighted, annealed)
    figures = {"importance_nll": -weighted.mean, "nll_change": change.nll_change, "nll_change_stderr": change.stderr}
    return annealed.metrics() | rounded(figures) | {"steps": steps, "epochs": run.epoch}


def main(stage: Stage) -> None:
    (MAIN.results / "ais").mkdir(parents=True, exist_ok=True)
    run_if_on("ais", analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
