"""Writes each example's log-likelihood and code as CSV."""

from iwae.evaluation.estimate import Estimate
from iwae.pipeline.analysis import studying
from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Stage, plan
from iwae.report.exports import write_codes, write_log_likelihoods


def main(stage: Stage) -> None:
    settings = plan("export")
    estimates = {name: Estimate.load(MAIN.results / f"{name}.safetensors") for name in ("test", "train")}
    with studying(stage, MAIN.trained, settings | ({"examples": None} if settings["all"] else {})) as study:
        run, splits = study.run, study.splits if settings["all"] else {"test": study.scored("test")}
        for name, split in splits.items():
            if name not in estimates or len(estimates[name].per_example) < len(split):
                estimates[name] = study.score(name)
    write_log_likelihoods("metrics/exports/log_likelihoods.csv", splits, [estimates[name] for name in splits])
    write_codes("metrics/exports/codes.csv", splits, run.model, settings["seed"])
