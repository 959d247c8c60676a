"""dvc.yaml's code dependencies against the imports, lazy ones included."""

import graphlib
import re

import pytest

from stages.common.inputs import read_yaml
from tests.helpers import ROOT
from tests.pipeline.imports import LIBRARY, closure, files_of, imported_by

STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
BELOW_KERNELS = {"base", "sheets", "data", "models"}
MAY_IMPORT = {
    "base": set(),
    "sheets": {"base"},
    "data": {"base", "sheets"},
    "models": {"base", "sheets", "data"},
    "kernels": BELOW_KERNELS,
    "training": {*BELOW_KERNELS, "kernels", "objectives.py"},
    "evaluation": {*BELOW_KERNELS, "kernels"},
    "report": {*BELOW_KERNELS, "objectives.py", "evaluation", "training", "tables"},
    "tables": {*BELOW_KERNELS, "evaluation", "training"},
}


@pytest.mark.parametrize("name", STAGES)
def test_declared_code_equals_imported_code(name):
    assert f" -m stages.{name}" in STAGES[name]["cmd"]
    imported = {file for file in closure(files_of(f"stages.{name}")) if file.stat().st_size}
    declared = [ROOT / dep for dep in STAGES[name]["deps"] if dep.startswith(("src/", "stages/"))]
    assert [file for file in imported if not any(map(file.is_relative_to, declared))] == []
    assert [dep for dep in declared if not any(file.is_relative_to(dep) for file in imported)] == []


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    files = (LIBRARY / package).rglob("*.py")
    reached = {path.relative_to(LIBRARY).parts[0] for file in files for path in imported_by(file)}
    assert reached <= MAY_IMPORT[package] | {package, "__init__.py"}


def test_no_two_files_import_each_other():
    graph = {file: imported_by(file) for file in LIBRARY.rglob("*.py")}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def test_sheets_need_no_pytorch():
    reached = closure(set((LIBRARY / "sheets").glob("*.py")))
    assert [file for file in reached if re.search(r"^\s*(import|from) torch", file.read_text(), re.MULTILINE)] == []
