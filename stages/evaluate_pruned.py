"""Scores the pruned model on the same pixels, and its remaining units on the same noise."""

from iwae.core.files import read_json, write_json
from iwae.core.progress import log
from iwae.evaluation.comparison import compare
from iwae.evaluation.estimate import Estimate, rounded
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.runner import Stage, plan, run_stage
from stages.evaluate import score


def evaluate_pruned(stage: Stage, branch: Branch) -> None:
    settings, outcome = plan("evaluate"), read_json(branch.results / "pruning.json")
    run, data = load_inputs(branch.pruned, settings["device"])
    whole = Estimate.load(branch.results / "test.safetensors")
    pruned = whole if outcome else score(stage, "pruned", run, data.test[: settings["examples"]], settings)
    change = compare(whole, pruned)
    metrics = pruned.metrics() | {"epochs": run.epoch, "parameters": run.model.count_parameters()}
    metrics |= rounded({"nll_change": change.nll_change, "nll_change_stderr": change.stderr})
    metrics |= {f"layer{layer}": len(units) for layer, units in enumerate(run.model.units, start=1) if units}
    write_json(branch.metrics / "pruned.json", metrics | outcome)
    log.info(f"Pruning moves the test NLL by {change.nll_change:+.4f} +- {change.stderr:.4f} nats.")


def main(stage: Stage) -> None:
    evaluate_pruned(stage, MAIN)


if __name__ == "__main__":
    run_stage(__file__, main)
