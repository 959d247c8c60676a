"""Draws the figures, and gathers them with the numbers into one HTML file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iwae.base.csv_files import write_table
from iwae.base.files import read_json, write_bytes, write_text
from iwae.base.progress import log
from iwae.evaluation.activity import Activity
from iwae.evaluation.estimate import Estimate
from iwae.models.run import Run
from iwae.pipeline.loading import load_run, prepared_data
from iwae.pipeline.paths import MAIN, Branch, checkpoint_path
from iwae.pipeline.resume_files import release_scores
from iwae.pipeline.stage import Stage, plan
from iwae.report.page import Findings, draw_figures, render_page
from iwae.runs.curves import paired_bounds


def write_report(branch: Branch, metric_names: Sequence[str], before: dict[str, Any] | None = None) -> None:
    settings = plan("report")
    run, data, last = load_run(branch.trained), prepared_data(), load_run(checkpoint_path(branch.last_stage))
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
        history=last.history,
    )
    figures = draw_figures(findings)
    for name, png in figures.items():
        write_bytes(branch.metrics / f"figures/{name}.png", png)
    write_text(branch.metrics / "report.html", render_page(findings, figures))
    _write_history(branch.metrics / "curves/history.csv", last)
    log.info("\n".join(["", *closing_lines(findings), f"Report:        {branch.metrics / 'report.html'}"]))


def closing_lines(findings: Findings) -> list[str]:
    run, activity, pruned = findings.run, findings.activity, findings.metrics["pruned"]
    before, after = run.model.count_parameters(), pruned["parameters"]
    counts = ", ".join(f"{active} of {len(layer)}" for active, layer in zip(activity.active(), activity, strict=True))
    saving = (
        f"{before:,} to {after:,} parameters ({1 - after / before:.1%} fewer), "
        f"which moves the NLL by {pruned['nll_change']:+.3f} nats"
    )
    return [
        f"Test NLL:      {findings.estimates['test'].describe(run.epoch).removeprefix('NLL ')}",
        *[f"Best epoch:    {run.epoch:,} of {len(findings.history):,}, by the validation bound"]
        * findings.is_earlier_epoch,
        f"Active units:  {counts}",
        f"Pruning:       {saving if after < before else 'nothing was removed'}",
    ]


def _write_history(path: Path, run: Run) -> None:
    """For `dvc plots`, which needs the same columns whatever the data."""
    training, validation = paired_bounds(run.history)
    rows = [
        [row["epoch"], *(f"{row[name]:.4f}" if name in row else "" for name in (training, validation)), _active(row)]
        for row in run.history
    ]
    write_table(path, ["epoch", "training", "validation", "active_units"], rows or [[0, "", "", ""]])


def _active(row: dict[str, Any]) -> int:
    return sum(count for name, count in row.items() if name.startswith("active_units_"))


def main(stage: Stage) -> None:
    write_report(MAIN, ["pruned", "ais", "bdmc", "gap", "units_curve", "probe", "impute", "own"])
