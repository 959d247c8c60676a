"""Draws the figures, and gathers them with the numbers into one HTML file."""

from collections.abc import Sequence
from typing import Any

from iwae.base.files import read_json, write_bytes, write_text
from iwae.base.progress import log
from iwae.evaluation.activity import Activity
from iwae.evaluation.estimate import Estimate
from iwae.report.page import Findings, draw_figures, render_page
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.resume import release_scores
from stages.common.runner import Stage, plan, run_stage


def write_report(branch: Branch, metric_names: Sequence[str], before: dict[str, Any] | None = None) -> None:
    settings = plan("report")
    run, data = load_inputs(branch.trained)
    release_scores(branch.trained)
    release_scores(branch.pruned)
    stage_epochs = settings["epochs"] + settings["epochs"][-1:] * (before is not None)
    findings = Findings(
        run,
        data,
        estimates={name: Estimate.load(branch.results / f"{name}.safetensors") for name in ("test", "train")},
        activity=Activity.load(branch.results / "activity.safetensors"),
        metrics={name: read_json(branch.metrics / f"{name}.json") for name in metric_names},
        stage_epochs=stage_epochs,
        settings=settings | {"epochs": stage_epochs},
        before=before,
        seed=settings["evaluate.seed"],
    )
    figures = draw_figures(findings)
    for name, png in figures.items():
        write_bytes(branch.metrics / f"figures/{name}.png", png)
    write_text(branch.metrics / "report.html", render_page(findings, figures))
    log.info(f"The report is {branch.metrics / 'report.html'}.")


def main(stage: Stage) -> None:
    names = ["pruned", "ais", "bdmc", "gap", "units_curve", "probe"]
    write_report(MAIN, names + ["impute"] * (MAIN.metrics / "impute.json").exists())  # older projects lack that stage


if __name__ == "__main__":
    run_stage(__file__, main)
