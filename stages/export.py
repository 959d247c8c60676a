"""Writes each example's log-likelihood and code as CSV."""

from iwae.evaluation.estimate import Estimate
from iwae.report.exports import write_codes, write_log_likelihoods
from stages.common.branch import MAIN
from stages.common.loading import load_inputs
from stages.common.runner import Stage, plan, run_stage
from stages.evaluate import score


def main(stage: Stage) -> None:
    settings = plan("export")
    run, data = load_inputs(MAIN.trained, settings["device"])
    splits = data.splits() if settings["all"] else {"test": data.test[: settings["examples"]]}
    estimates = {name: Estimate.load(MAIN.results / f"{name}.safetensors") for name in ("test", "train")}
    for name, split in splits.items():
        if name not in estimates or len(estimates[name].per_example) < len(split):
            estimates[name] = score(stage, MAIN, name, run, split, settings)
    write_log_likelihoods("metrics/exports/log_likelihoods.csv", splits, [estimates[name] for name in splits])
    write_codes("metrics/exports/codes.csv", splits, run.model, settings["seed"])


if __name__ == "__main__":
    run_stage(__file__, main)
