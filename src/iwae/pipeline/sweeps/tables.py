"""A sweep's results over seeds, beside the published ones, as Markdown, LaTeX and CSV."""

import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from iwae.base.files import write_text
from iwae.base.spreadsheets import as_text, write_table
from iwae.pipeline.sweeps.grid import Cell, as_override
from iwae.pipeline.sweeps.workspace import Workspace
from iwae.report import published

Row = dict[str, Any]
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
            rows.append(axes | stage | _figures(results) | _published(cell, then))
    return rows


def write_tables(stem: Path, rows: Sequence[Row]) -> str:
    """Returns the Markdown."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    write_table(stem.with_name(f"{stem.name}.csv"), names, ([as_text(row.get(name)) for name in names] for row in rows))
    axes = [name for name in names if name not in (*_figures([]), "published_nll", "published_units")]
    header = [*axes, "Test NLL", "Active units", "Seeds", "Published", "Measured with"]
    lines = [header, *([*(row.get(name, "") for name in axes), *_readable(row)] for row in rows)]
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


def _published(cell: Cell, then: str | None) -> Row:
    params, plans, result = cell.params, cell.plans, None
    if plans and not plans["prepare"]["options"] and published.is_paper_size(plans["init"]):
        key = (plans["prepare"].get("dataset", ""), len(plans["init"]["latent"]), params["objective"], params["k"])
        result = published.CONTINUED.get((*key, then)) if then else published.TEST_NLL.get(key)
    return {"published_nll": result and result.nll, "published_units": result and result.units}


def _readable(row: Row) -> list[str]:
    paper = f"{row['published_nll']:.2f} ({row['published_units']})" if row["published_nll"] else ""
    if not row["seeds"]:
        return ["not run", "", "0", paper, ""]
    nll = f"{row['nll']:.2f}" + ("" if row["nll_std"] is None else f" ± {row['nll_std']:.2f}")
    method = f"{row['data']}, binarisation {row['binarisation']}, {row['samples']:,} samples, {row['epochs']:,} epochs"
    return [nll, row["active_units"], str(row["seeds"]), paper, method]


def _latex(text: str) -> str:
    return re.sub(r"[\\~^±&%$#_{}]", lambda match: LATEX.get(match[0], "\\" + match[0]), text)
