"""Grids of parameters, and their cells."""

import copy
import hashlib
import itertools
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from iwae.base.errors import IwaeError
from iwae.base.fingerprints import fingerprint
from iwae.pipeline.plan import make_plans
from iwae.pipeline.template import code_by_stage, register_stages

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
        """The plans of the eight."""
        return [self.plans[f"s{number}"] for number in range(1, 9)]

    def shared_key(self, *plans: str) -> str:
        return json.dumps([self.plans[name] for name in plans], sort_keys=True)


def parse_axes(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """`k=1,5,50` is three values, and `latent=[20],[40]` two."""
    axes = {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        try:
            axes[name] = YAML(typ="safe", pure=True).load(f"[{text}]")
        except YAMLError:
            axes[name] = []
        if not name or not axes[name]:
            raise IwaeError(f"Cannot read -S {assignment}. Write it as NAME=VALUE,VALUE, such as k=1,5,50.")
    return axes


def as_override(value: Any) -> str:
    """In the syntax of `dvc exp run -S`."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{as_override(item)}" for name, item in value.items()) + "}"
    plain = (
        isinstance(value, str) and re.fullmatch(r"[A-Za-z_/][\w/.-]*", value) and value not in ("null", "true", "false")
    )
    return value if plain else json.dumps(value, ensure_ascii=False)


def make_cells(grid: str | None, axes: Axes) -> list[Cell]:
    """For the project in the working directory. `axes` replace those of a named grid."""
    register_stages()
    sys.path.append(str(Path.cwd()))  # as for a stage, which may import the user's networks from there
    from stages.common.inputs import read_yaml

    base, cells = read_yaml(Path("params.yaml")), []
    for part in NAMED_GRIDS[grid] if grid else [{}]:
        merged = {**part, **axes}
        for values in itertools.product(*merged.values()):
            overrides = dict(zip(merged, values, strict=True))
            cells.append(Cell(overrides, with_overrides(base, overrides)))
    code = {path for name, paths in code_by_stage().items() if "report" not in name for path in paths}
    inputs = {path: fingerprint(path) for path in code}
    for cell in cells:
        try:
            cell.plans = make_plans(cell.params)
        except IwaeError as error:
            cell.refusal = str(error)
        data = Path(cell.plans.get("prepare", {}).get("path", "data/builtin.txt"))
        inputs[data] = inputs.get(data) or fingerprint(data)
        work = {name: plan for name, plan in cell.plans.items() if name != "report"} or cell.overrides
        identity = [work, inputs[data], sorted(inputs[path] for path in code)]
        cell.key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
    return cells


def with_overrides(base: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    params = copy.deepcopy(base)
    for key, value in overrides.items():
        section: Any = params
        *path, name = key.split(".")
        for part in path:
            section = section.get(part) if isinstance(section, dict) else None
        if not isinstance(section, dict) or name not in section:
            raise IwaeError(f"{key} is not a key of params.yaml. Check its spelling there.")
        section[name] = value
    return params
