"""Annealed importance sampling on a few test examples, beside the importance-weighted bound."""

from typing import Any

from iwae.base.files import write_json
from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, plan, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.annealing import STEPS, ais
    from iwae.evaluation.comparison import compare
    from iwae.evaluation.estimate import rounded
    from iwae.pipeline.analysis import studying

    steps = settings["steps"] or STEPS
    with studying(stage, MAIN.trained, settings) as study:
        annealed = ais(study.run.model, study.scored("test"), steps=steps, seed=study.seed)
        weighted = study.test
    max(annealed, weighted, key=lambda estimate: estimate.mean).save(MAIN.results / "ais/best.safetensors")
    change = compare(weighted, annealed)
    figures = {"importance_nll": -weighted.mean, "nll_change": change.nll_change, "nll_change_stderr": change.stderr}
    return annealed.metrics() | rounded(figures) | {"steps": steps, "epochs": study.run.epoch}


def main(stage: Stage) -> None:
    write_json(MAIN.results / "ais/settings.json", plan("ais"))  # DVC warns of an empty folder
    run_if_on(stage, stage.name, analyse)
