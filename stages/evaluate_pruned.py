"""Scores the pruned model on the same pixels, and its remaining units on the same noise."""

from iwae.base.files import read_json, write_json
from iwae.base.progress import log
from iwae.evaluation.estimate import Estimate
from iwae.pipeline.analysis import studying
from iwae.pipeline.paths import MAIN, Branch
from iwae.pipeline.stage import Stage, plan


def evaluate_pruned(stage: Stage, branch: Branch) -> None:
    outcome = read_json(branch.results / "pruning.json")
    with studying(stage, branch.pruned, plan("evaluate"), "pruned") as study:
        study.test = Estimate.load(branch.results / "test.safetensors")  # of the whole model
        metrics = study.pruning_metrics(study.run.model, unchanged=bool(outcome))
    write_json(branch.metrics / "pruned.json", metrics | outcome)
    log.info(f"Pruning moves the test NLL by {metrics['nll_change']:+.4f} nats.")


def main(stage: Stage) -> None:
    evaluate_pruned(stage, MAIN)
