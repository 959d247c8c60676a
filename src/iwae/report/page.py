"""The report: one HTML file that holds everything it shows."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch

from iwae.base.import_paths import label
from iwae.base.plotting import as_png, styled
from iwae.data.dataset import Data
from iwae.data.splits import Split
from iwae.evaluation.activity import Activity
from iwae.evaluation.estimate import Estimate
from iwae.models.baseline import independent_nll
from iwae.models.run import Run
from iwae.objectives import OBJECTIVES
from iwae.report import charts
from iwae.report.codes import code_pictures, mapped_units
from iwae.report.pictures import extreme_pictures, model_pictures
from iwae.report.published import published_range, published_result
from iwae.report.table_findings import TableFindings, study_table
from iwae.runs.curves import curves, paired_bounds
from iwae.training.diagnosis import why_overfitted, why_unfinished, why_useless

MOST_LAYERS_APART = 4


@dataclass
class Findings:
    run: Run
    data: Data
    estimates: dict[str, Estimate]  # "test", and perhaps "train"
    activity: Activity
    metrics: dict[str, dict[str, Any]]  # as in metrics/, by the file's stem: pruned, ais, bdmc, gap, probe, units_curve
    stage_epochs: Sequence[int] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # those that the run does not hold
    before: dict[str, Any] | None = None  # the run's settings before a change of objective
    seed: int = 0
    tested: str = "test"  # or "training" if none was held out, or "given" if the model has no record of its rows
    history: list[dict[str, float]] = field(default_factory=list)  # of the whole training, if `run` is an earlier epoch

    def __post_init__(self) -> None:
        self.history = self.history or self.run.history

    @property
    def is_earlier_epoch(self) -> bool:
        return len(self.history) > len(self.run.history)

    @cached_property
    def layers(self) -> dict[str, range]:
        """The layers that are shown as one, by their title: in a deep model, all under the top."""
        count = len(self.activity)
        if count <= MOST_LAYERS_APART:
            return {f"layer {layer + 1}": range(layer, layer + 1) for layer in range(count)}
        return {f"layers 1 to {count - 1}": range(count - 1), f"layer {count}": range(count - 1, count)}

    @cached_property
    def shown_activity(self) -> Activity:
        """The activity, with an entry for each of `layers`."""
        return Activity([torch.cat(self.activity[own.start : own.stop]) for own in self.layers.values()], ())

    @cached_property
    def scored(self) -> Split:
        """The test examples that the estimate covers."""
        return self.data.test.subset(len(self.estimates["test"].per_example), self.seed)

    @cached_property
    def table(self) -> TableFindings | None:
        return study_table(self.run, self.data, self.seed) if self.run.model.schema.jobs_by_default else None

    @cached_property
    def order(self) -> np.ndarray:
        """The scored test examples, from the likeliest to the least likely."""
        return self.estimates["test"].per_example.argsort(descending=True, stable=True).numpy()


def draw_figures(findings: Findings) -> dict[str, bytes]:
    """Returns the report's figures as PNG files, by name."""
    run, test, stages = findings.run, findings.estimates["test"], findings.stage_epochs
    with styled():
        figures = model_pictures(run.model, findings.data.test, findings.seed)
        figures |= extreme_pictures(run.model, findings.scored, findings.order, findings.seed)
        figures |= code_pictures(run.model, findings.data.test, findings.activity, findings.seed)
        figures |= findings.table.figures if findings.table else {}
        for number, variances in enumerate(findings.shown_activity, start=1):
            figures[f"activity_layer{number}"] = charts.activity_histogram(variances)
        if findings.history:
            bounds = paired_bounds(findings.history)
            figures["learning_curve"] = curves(findings.history, bounds, "NLL bound (nats)", stages)
        if findings.history and "active_units_1" in findings.history[-1]:
            figures["active_units"] = curves(
                _active_units(findings), {n: n for n in findings.layers}, "active units", stages
            )
        if test.samples > 1:
            figures["bound_by_samples"] = charts.bound_by_samples(findings.estimates)
            figures["ess"] = charts.ess_histogram(test)
        if test.pareto_k.isfinite().any():
            figures["pareto_k"] = charts.pareto_histogram(test)
        if points := findings.metrics.get("units_curve", {}).get("kept"):
            figures["units_curve"] = charts.units_curve(points, sum(findings.activity.active()))
        return {name: as_png(figure) for name, figure in figures.items()}


def render_page(findings: Findings, figures: dict[str, bytes]) -> str:
    run, data, test = findings.run, findings.data, findings.estimates["test"]
    published, reasons = published_result(run, test.metrics(), findings.before)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "count": "{:,}".format,
        "nats": _fixed("{:.2f}"),
        "fine": _fixed("{:.3f}"),
        "share": _fixed("{:.1%}"),
    }
    return environment.get_template("page.html").render(
        run=run,
        tested=findings.tested,
        available=len(data.test),
        trained_epochs=len(findings.history) if findings.is_earlier_epoch else None,
        model=run.model,
        data=run.model.schema,
        objective=_objective(findings),
        scores={name: estimate.metrics() for name, estimate in findings.estimates.items()},
        baseline=independent_nll(run.model, data.train, findings.scored, findings.seed),
        alerts=list(
            filter(None, [why_useless(run, data) or why_overfitted(run) or why_unfinished(run), test.warning()])
        ),
        loose=bool(test.warning()),
        last_gain=test._last_gain(),
        paired="seen_nll" in paired_bounds(run.history),
        extremes=_extreme_rows(findings),
        labelled=data.test.labels is not None,
        paper_range=published_range(run),
        limit=test.pareto_k_limit,
        layers=list(findings.layers),
        active=findings.shown_activity.active(),
        sizes=[len(layer) for layer in findings.shown_activity],
        has_channels=any(len(shape) > 1 for shape in run.model.shapes),
        mapped=sum(math.prod(run.model.shapes[layer][1:]) for layer, _ in mapped_units(run.model, findings.activity)),
        metrics=findings.metrics,
        table=findings.table,
        published=published,
        reasons=reasons,
        settings=_settings(findings),
        figures={name: base64.b64encode(png).decode() for name, png in figures.items()},
    )


def _active_units(findings: Findings) -> list[dict[str, float]]:
    """This page's own epoch has the count from all examples, which a unit near the threshold could change."""
    counted = dict(zip(findings.layers, findings.shown_activity.active(), strict=True))

    def counts(row: dict[str, float]) -> Mapping[str, float]:
        each = [row.get(f"active_units_{layer + 1}", math.nan) for layer in range(len(findings.activity))]
        return {title: sum(each[own.start : own.stop]) for title, own in findings.layers.items()}

    return [{**row, **(counted if row["epoch"] == findings.run.epoch else counts(row))} for row in findings.history]


def _extreme_rows(findings: Findings) -> list[list[dict[str, Any]]]:
    """The five likeliest test rows, each beside one of the five least likely."""
    test, scores, order = findings.scored, findings.estimates["test"].per_example, findings.order

    def described(i: int) -> dict[str, Any]:
        return {"row": int(test.rows[i]) + 1, "nll": -float(scores[i])}

    return [[described(order[n]), described(order[-1 - n])] for n in range(min(5, len(order) // 2))]


def _fixed(pattern: str) -> Any:
    return lambda value: pattern.format(value) if isinstance(value, int | float) else "n/a"


def _objective(findings: Findings) -> str:
    def name(settings: dict[str, Any]) -> str:
        objective, k = settings["objective"], settings["k"]
        title = (
            label(objective)
            if isinstance(objective, dict) or objective not in OBJECTIVES
            else OBJECTIVES[objective].title
        )
        title = "VAE" if (objective, k) == ("iwae", 1) else title
        draws = settings.get("resample")
        backward = f", backward through {draws} resampled" if isinstance(draws, int) else ""
        # Some recipes use fewer samples in their early stages.
        ks = [row.get("k", k) for row in findings.run.history] if findings.before is None else []
        if earlier := [own for own in ks if own != k]:
            used = " to ".join(f"{own:.0f}" for own in dict.fromkeys([min(earlier), max(earlier)]))
            k = f"{used} for {len(earlier):,} epoch{'s' * (len(earlier) > 1)}" + f", then k = {k}" * (k in ks)
        return f"{title} (k = {k}{backward}{', in bfloat16' * (settings.get('precision') == 'bf16')})"

    return ", then ".join(
        name(settings) for settings in (findings.before, findings.run.settings) if settings and "k" in settings
    )


def _settings(findings: Findings) -> dict[str, Any]:
    model = findings.run.model
    data = {"data": model.schema.name, "features": model.schema.features, "likelihood": model.likelihood.name}
    networks = {"networks" if key == "kind" else key: value for key, value in model.architecture.items()}
    values = data | {"binarisation": model.schema.binarisation} | networks | findings.run.settings | findings.settings
    return {
        name: label(value) if isinstance(value, dict) else value for name, value in values.items() if value is not None
    }
