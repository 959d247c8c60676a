"""Scores the pruned model on the same pixels, and its remaining units on the same noise."""

from iwae.core.files import read_json, write_json
from iwae.core.progress import log
from iwae.evaluation.comparison import pruning_metrics
from iwae.evaluation.estimate import Estimate
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.runner import Stage, plan, run_stage
from stages.evaluate import score


def evaluate_pruned(stage: Stage, branch: Branch) -> None:
    settings, outcome = plan("evaluate"), read_json(branch.results / "pruning.json")
    run, data = load_inputs(branch.pruned, settings["device"])
    whole = Estimate.load(branch.results / "test.safetensors")
    pruned = whole if outcome else score(stage, branch, "pruned", run, data.test[: settings["examples"]], settings)
    metrics = pruning_metrics(run.model, whole, pruned) | {"epochs": run.epoch}
    write_json(branch.metrics / "pruned.json", metrics | outcome)
    log.info(f"Pruning moves the test NLL by {metrics['nll_change']:+.4f} nats.")


def main(stage: Stage) -> None:
    evaluate_pruned(stage, MAIN)


if __name__ == "__main__":
    run_stage(__file__, main)
