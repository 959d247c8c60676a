"""Grids of parameters, and their cells."""

import hashlib
import itertools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dvc.exceptions import InvalidArgumentError
from dvc.utils.hydra import apply_overrides, get_hydra_sweeps, to_hydra_overrides
from hydra.errors import HydraException

from iwae.base.errors import IwaeError
from iwae.base.files import content_hash, read_yaml
from iwae.pipeline.fingerprints import Fingerprints, stage_names
from iwae.pipeline.imports import Sources
from iwae.pipeline.plan import make_plans

Axes = Mapping[str, Sequence[Any]]

_MODELS: Axes = {"layers": [1, 2], "k": [1, 5, 50], "objective": ["vae", "iwae"], "preset": ["paper"]}
_CHANGE: Axes = {"dataset": ["mnist"], "layers": [1], "preset": ["paper"]}
NAMED_GRIDS: dict[str, list[Axes]] = {
    "table1": [{"dataset": ["mnist", "omniglot"], **_MODELS}],
    "table2": [
        {**_CHANGE, "k": [1], "objective": ["vae"], "continue_with": [["iwae"]]},
        {**_CHANGE, "k": [50], "objective": ["iwae"], "continue_with": [["vae"]]},
    ],
    "fixed_mnist": [{"dataset": ["mnist_fixed"], **_MODELS}],
}


@dataclass
class Cell:
    overrides: dict[str, Any]
    params: dict[str, Any]
    plans: dict[str, dict[str, Any]] = field(default_factory=dict)  # empty if the parameters are refused
    refusal: str | None = None
    own_files: set[Path] = field(default_factory=set)  # the user's code that it runs
    key: str = ""  # equal for cells that compute the same

    @property
    def label(self) -> str:
        return " ".join(self.arguments)

    @property
    def arguments(self) -> list[str]:
        return [f"{name}={as_override(value)}" for name, value in self.overrides.items()]

    @property
    def experiment(self) -> str:
        values = (f"{name.rpartition('.')[2]}{value}" for name, value in self.overrides.items())
        return "-".join([re.sub(r"[^A-Za-z0-9-]", "", "-".join(values))[:60].strip("-"), self.key]).lstrip("-")

    @property
    def training_stages(self) -> list[dict[str, Any]]:
        """The plans of the eight training stages."""
        return [self.plans[f"s{number}"] for number in range(1, 9)]

    def shared_key(self, *plans: str) -> str:
        return json.dumps([self.plans[name] for name in plans], sort_keys=True)


def parse_axes(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Reads each as `dvc exp run --queue -S` does: `k=1,5,50` is three values, and `latent=[20],[40]` two."""
    axes = {}
    for assignment in assignments:
        try:
            each = [own[""][0] for own in get_hydra_sweeps({"": [assignment]})]
            axes[assignment.partition("=")[0]] = [override.value() for override in to_hydra_overrides(each)]
        except (HydraException, InvalidArgumentError):
            raise IwaeError(f"Cannot read -S {assignment}. Write it as NAME=VALUE,VALUE, such as k=1,5,50.") from None
    return axes


def as_override(value: Any) -> str:
    """Writes a parameter's value in the syntax of `dvc exp run -S`."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_override(item)}" for name, item in value.items()) + "}"
    plain = (
        isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w/.-]*", value) and value not in ("null", "true", "false")
    )
    return value if plain else json.dumps(value, ensure_ascii=False)


def make_cells(grid: str | None, axes: Axes) -> list[Cell]:
    """Returns the grid's cells for the project in the working directory. `axes` replace those of a named grid."""
    base, cells, sources, hashes = Path("params.yaml").read_text("utf-8"), [], Sources(), dict[Path, str]()
    for part in NAMED_GRIDS[grid] if grid else [{}]:
        merged = {**part, **axes}
        for values in itertools.product(*merged.values()):
            overrides = dict(zip(merged, values, strict=True))
            cells.append(Cell(overrides, with_overrides(base, overrides)))
    for cell in cells:
        code, fingerprints = [], Fingerprints(cell.params, sources)
        try:
            code = [fingerprints.of(name) for name in stage_names() if "report" not in name]
            cell.own_files = set().union(*fingerprints.own_files.values())
            cell.plans = make_plans(cell.params)
        except IwaeError as error:
            cell.refusal = str(error)
        data = Path(cell.plans.get("prepare", {}).get("path", "data/builtin.txt"))
        hashes[data] = hashes.get(data) or content_hash(data)
        work = {name: plan for name, plan in cell.plans.items() if name != "report"} or cell.overrides
        cell.key = hashlib.sha256(json.dumps([work, hashes[data], code], sort_keys=True).encode()).hexdigest()[:10]
    return cells


def with_overrides(params: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the content of a params.yaml with this text, once DVC has applied the overrides."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "params.yaml")).write_text(params, "utf-8")
        try:
            apply_overrides(path, [f"{name}={as_override(value)}" for name, value in overrides.items()])
        except InvalidArgumentError as error:
            cause = str(error.__cause__).partition("\n")[0]
            raise IwaeError(
                f"{cause} Check its spelling in params.yaml. A new key needs a +, as in +own.df=5."
            ) from None
        return read_yaml(path)
