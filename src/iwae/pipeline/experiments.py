"""`dvc exp show`, cut down to ten columns."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from iwae.base.errors import IwaeError
from iwae.pipeline.commands import DVC, run

COLUMNS = ("experiment", "data", "preset", "objective", "k", "epochs", "samples", "test NLL", "units", "also changed")
SHOWN = ("dataset", "data.path", "preset", "objective", "k", "evaluate.samples")


def experiment_rows(folder: Path, all_commits: bool = False) -> list[list[str]]:
    if not any((parent / ".dvc").is_dir() for parent in (folder, *folder.parents)):
        raise IwaeError(f"{folder} is not in a project. Go to one, or make one with `iwae init DIR`.")
    commits = json.loads(run(folder, *DVC, "exp", "show", "--json", *["--all-commits"] * all_commits))
    baseline = _parameters(commits[min(1, len(commits) - 1)])  # the workspace comes first, and then HEAD
    return [_row(name, state, baseline, finished) for name, state, finished in _states(commits)]


def as_text(rows: Sequence[Sequence[str]]) -> str:
    lines = [COLUMNS, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _states(commits: list[dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any], bool]]:
    for commit in commits:
        yield commit.get("name") or commit["rev"][:9], commit, True
        for experiment in commit.get("experiments") or ():
            state, status = experiment["revs"][0], (experiment.get("executor") or {}).get("state", "success")
            name = f"  {state.get('name') or state['rev'][:9]}"
            yield (name, state, True) if status == "success" else (f"{name} ({status})", state, False)


def _row(name: str, state: dict[str, Any], baseline: dict[str, Any], finished: bool) -> list[str]:
    """Returns an experiment's row. An unfinished one still holds its parent's metrics, which are left out."""
    parameters = _parameters(state)
    test, units = (_file(state, "metrics", f"metrics/{stem}.json") if finished else {} for stem in ("test", "units"))
    binarisation = test.get("binarisation", "none")
    changed = {key: value for key, value in parameters.items() if key not in SHOWN and value != baseline.get(key)}
    cells = [
        name,
        test.get("data", "") + f" ({binarisation})" * (binarisation != "none"),
        *(parameters.get(key, "") for key in ("preset", "objective", "k")),
        *(test.get(key, "") for key in ("epochs", "samples")),
        " +- ".join(f"{test[key]:.2f}" for key in ("nll", "stderr") if key in test),
        "+".join(map(str, units.values())),
        " ".join(f"{key}={value}".replace(", ", ",") for key, value in changed.items()),
    ]
    return [str(cell) for cell in cells]


def _parameters(state: dict[str, Any]) -> dict[str, Any]:
    return pd.json_normalize(_file(state, "params", "params.yaml")).astype(object).iloc[0].to_dict()


def _file(state: dict[str, Any], kind: str, path: str) -> dict[str, Any]:
    return ((state.get("data") or {}).get(kind) or {}).get(path, {}).get("data") or {}
