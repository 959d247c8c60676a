"""A sweep's results over seeds, beside the published ones, as Markdown, LaTeX and CSV."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from iwae.base.csv_files import as_text, write_table
from iwae.base.files import write_text
from iwae.pipeline.sweeps.grid import Cell, as_override
from iwae.pipeline.sweeps.workspace import Workspace
from iwae.report import published

Row = dict[str, Any]
OWN = "own_"  # before the name of a user's metric
NOTE = (
    "Test NLL in nats, as the mean ± the standard deviation over seeds. Published values are those of Burda, Grosse "
    "and Salakhutdinov (2016), from 3,280 epochs and 5,000 samples: compare them only with preset paper."
)
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}


def summarise(workspace: Workspace, cells: Sequence[Cell]) -> list[Row]:
    """A row for each cell, with its seeds together. A change of objective gets a row of its own."""
    finished, groups = workspace.finished(), dict[str, list[Cell]]()
    for cell in cells:
        groups.setdefault(" ".join(a for a in cell.arguments if not a.startswith("seed=")), []).append(cell)
    rows = []
    for group in groups.values():
        cell, commits = group[0], [finished[key] for key in dict.fromkeys(c.key for c in group) if key in finished]
        axes = {name: as_override(value) for name, value in cell.overrides.items() if name != "seed"}
        for then in [None] if cell.refusal else [None, *cell.params.get("continue_with", [])]:
            folder = f"continue_{then}/" if then else ""
            results = [[workspace.metrics(commit, folder + name) for name in ("test", "units")] for commit in commits]
            stage = {"continue_with": then or ""} if "continue_with" in axes or then else {}
            own = [] if then else [workspace.metrics(commit, "own") for commit in commits]
            rows.append(axes | stage | _figures(results) | _own_figures(own) | _published(cell, then))
    return rows


def write_tables(stem: Path, rows: Sequence[Row]) -> str:
    """Returns the Markdown."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    write_table(stem.with_name(f"{stem.name}.csv"), names, ([as_text(row.get(name)) for name in names] for row in rows))
    own = [name for name in names if name.startswith(OWN) and f"{name}_std" in names]
    figures = {*_figures([]), "published_nll", "published_units", *own, *(f"{name}_std" for name in own)}
    axes = [name for name in names if name not in figures]
    header = [
        *axes,
        "Test NLL",
        *(name.removeprefix(OWN) for name in own),
        "Active units",
        "Seeds",
        "Published",
        "Measured with",
    ]
    lines = [header, *([*(row.get(name, "") for name in axes), *_readable(row, own)] for row in rows)]
    markdown = ["| " + " | ".join(re.sub(r"([|<\\])", r"\\\1", cell) for cell in line) + " |" for line in lines]
    text = "\n".join([markdown[0], "|" + "---|" * len(header), *markdown[1:], "", NOTE, ""])
    write_text(stem.with_name(f"{stem.name}.md"), text)
    latex = [" & ".join(map(_latex, line)) + r" \\" for line in lines]
    tabular = [
        f"% {NOTE}",
        r"\begin{tabular}{" + "l" * len(header) + "}",
        r"\hline",
        latex[0],
        r"\hline",
        *latex[1:],
        r"\hline",
    ]
    write_text(stem.with_name(f"{stem.name}.tex"), "\n".join([*tabular, r"\end{tabular}", ""]))
    return text


def _figures(results: Sequence[Sequence[Mapping[str, Any]]]) -> Row:
    nlls, test = [test["nll"] for test, _ in results], results[0][0] if results else {}
    layers = zip(*(units.values() for _, units in results), strict=True)
    return {
        "nll": round(statistics.mean(nlls), 4) if nlls else None,
        "nll_std": round(statistics.stdev(nlls), 4) if len(nlls) > 1 else None,
        "active_units": "+".join(f"{statistics.mean(counts):.3g}" for counts in layers),
        "seeds": len(nlls),
    } | {name: test.get(name) for name in ("data", "binarisation", "samples", "examples", "epochs")}


def _own_figures(results: Sequence[Mapping[str, Any]]) -> Row:
    """The mean and the standard deviation of each number among the user's metrics."""
    figures: Row = {}
    for name, values in pd.json_normalize(list(results)).select_dtypes("number").items():
        figures |= {
            f"{OWN}{name}": float(values.mean()),
            f"{OWN}{name}_std": float(values.std()) if len(values) > 1 else None,
        }
    return figures


def _published(cell: Cell, then: str | None) -> Row:
    params, plans, result = cell.params, cell.plans, None
    if plans and not plans["prepare"]["options"] and published.is_paper_size(plans["init"]):
        key = (plans["prepare"].get("dataset", ""), len(plans["init"]["latent"]), params["objective"], params["k"])
        result = published.CONTINUED.get((*key, then)) if then else published.TEST_NLL.get(key)
    return {"published_nll": result and result.nll, "published_units": result and result.units}


def _readable(row: Row, own: Sequence[str]) -> list[str]:
    def with_spread(name: str, form: str) -> str:
        return " ± ".join(format(row[key], form) for key in (name, f"{name}_std") if row.get(key) is not None)

    paper = f"{row['published_nll']:.2f} ({row['published_units']})" if row["published_nll"] else ""
    figures = [with_spread("nll", ".2f") or "not run", *(with_spread(name, ".4g") for name in own)]
    if not row["seeds"]:
        return [*figures, "", "0", paper, ""]
    method = f"{row['data']}, binarisation {row['binarisation']}, {row['samples']:,} samples, {row['epochs']:,} epochs"
    return [*figures, row["active_units"], str(row["seeds"]), paper, method]


def _latex(text: str) -> str:
    return re.sub(r"[\\~^±&%$#_{}]", lambda match: LATEX.get(match[0], "\\" + match[0]), text)
