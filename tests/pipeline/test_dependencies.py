"""dvc.yaml's code dependencies against the imports, lazy ones included."""

import ast
import functools

import pytest

from stages.common.inputs import read_yaml
from tests.helpers import ROOT

STAGES = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
MAY_IMPORT = {
    "core": set(),
    "sources": {"core"},
    "kernels": {"core"},
    "training": {"core", "kernels"},
    "evaluation": {"core", "kernels"},
    "report": {"core", "evaluation", "training"},
}


def files_of(module):
    """The module's file, and those of the packages above it."""
    parts = module.split(".")
    base = ROOT / "src" if parts[0] == "iwae" else ROOT
    stems = (
        [base.joinpath(*parts[: length + 1]) for length in range(len(parts))] if parts[0] in ("iwae", "stages") else []
    )
    return {file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py")) if file.is_file()}


@functools.cache
def imported_by(file):
    modules = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {path for module in modules for path in files_of(module)}


def closure(files):
    more = files.union(*map(imported_by, files))
    return files if more == files else closure(more)


@pytest.mark.parametrize("name", STAGES)
def test_declared_code_equals_imported_code(name):
    assert f" -m stages.{name}" in STAGES[name]["cmd"]
    imported = {file for file in closure(files_of(f"stages.{name}")) if file.stat().st_size}
    declared = [ROOT / dep for dep in STAGES[name]["deps"] if dep.startswith(("src/", "stages/"))]
    assert [file for file in imported if not any(map(file.is_relative_to, declared))] == []
    assert [dep for dep in declared if not any(file.is_relative_to(dep) for file in imported)] == []


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    library = ROOT / "src/iwae"
    reached = {
        path.relative_to(library).parts[0] for file in (library / package).rglob("*.py") for path in imported_by(file)
    }
    assert reached <= MAY_IMPORT[package] | {package, "__init__.py"}
