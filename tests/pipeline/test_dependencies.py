"""The library's imports, those inside functions included, and the stages' fingerprints of them."""

import graphlib
import importlib.metadata
import re
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import pytest

import iwae
from iwae.base.files import read_yaml
from iwae.pipeline.fingerprints import Fingerprints, stage_names
from iwae.pipeline.imports import Sources
from iwae.pipeline.paths import PACKAGE
from tests.helpers import ROOT

# Each may import only from those before it.
LAYERS = ["base", "sheets", "rules", "data", "models", "objectives.py", "kernels", "evaluation", "training", "runs"]
LAYERS += ["tables", "report", "extras", "pipeline", "project", "cli", "__main__.py"]
APART = {"training": "evaluation", "runs": "evaluation"}
SOURCES = Sources()


def imports_of(file):
    return {own for own in SOURCES.imported_files(file) if own.name != "__init__.py"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("networks").mkdir()

    def changed_by(edits, **params):
        """The stages whose fingerprint differs once these files have this text."""

        def fingerprints():
            return {
                name: Fingerprints(params, Sources()).of(name) for name in ("prepare", "init", "train", "evaluate_own")
            }

        before = fingerprints()
        write(edits)
        return {name for name, text in fingerprints().items() if text != before[name]}

    return changed_by


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def test_imports_run_one_way():
    for file in PACKAGE.rglob("[!_]*.py"):
        own, *reached = (path.relative_to(PACKAGE).parts[0] for path in (file, *imports_of(file)))
        assert [name for name in reached if LAYERS.index(name) > LAYERS.index(own) or APART.get(own) == name] == [], (
            file
        )


def test_no_files_import_each_other_in_a_circle():
    graph = {file: imports_of(file) for file in (*PACKAGE.rglob("*.py"), *ROOT.glob("stages/*.py"))}
    assert PACKAGE / "data/readers/matching.py" in graph[PACKAGE / "data/inputs.py"]  # imported inside a function
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("pattern", ["sheets/*.py", "runs/plan.py"])
def test_these_import_no_pytorch(pattern):
    modules = ", ".join(f"iwae.{file.parent.name}.{file.stem}" for file in PACKAGE.glob(pattern))
    code = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_each_stage_depends_on_its_own_fingerprint():
    stages = {name: stage.get("do", stage) for name, stage in read_yaml(ROOT / "dvc.yaml")["stages"].items()}
    assert sorted(stages.keys() - {"library"}) == stage_names()
    for name in stage_names():
        assert f"data/code/{name}" in stages[name]["deps"] and re.search(rf"pipeline {name}\b", stages[name]["cmd"])


def test_training_depends_on_its_kernels_and_not_on_readers_or_reports():
    files = {str(file.relative_to(PACKAGE)) for file in Fingerprints({}).files("train") if PACKAGE in file.parents}
    assert {"kernels/train/api.cpp", "kernels/common/tile.h", "training/step.py", "models/ladder.py"} <= files
    assert [file for file in files if file.startswith(("data/readers", "report", "kernels/evaluate", "tables"))] == []


@pytest.mark.parametrize(
    ("name", "before", "same", "other"),
    [
        (
            "a.py",
            "def f(x):\n    return x+1\n",
            '"""Doc."""\ndef f( x ):\n  "More."\n  return (x + 1)  # why\n',
            "def f(x):\n    return x + 2\n",
        ),
        ("a.py", "A = 'b # c'\n", 'A = "b # c"\n\n', "A = 'b # d'\n"),
        (
            "a.h",
            "int f(int x){return x+1;}",
            "// why\nint f(int x) {\n  return x + 1; /* so */\n}\n",
            "int f(int x){return x-1;}",
        ),
        ("a.cpp", 'auto s = "a // b";', 'auto s =\n    "a // b";', 'auto s = "a // c";'),
    ],
)
def test_only_a_real_edit_changes_a_digest(tmp_path, name, before, same, other):
    digests = []
    for text in (before, same, other):
        (tmp_path / name).write_text(text)
        digests.append(Sources().digest(tmp_path / name))
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    "statement",
    [
        "from helper import WIDTH",
        "def f():\n    import helper",
        "from parts import inner",
        "import importlib\nimportlib.import_module('helper')",
        "import importlib\nimportlib.import_module(input())",
    ],
)
def test_an_edit_to_whatever_the_users_code_imports_is_seen(project, statement):
    write({"helper.py": "WIDTH = 8", "networks/mine.py": statement, "networks/dynamic.py": "import helper"})
    write({"parts/__init__.py": "", "parts/inner.py": "from .deep import A", "parts/deep.py": "import helper"})
    assert project({"helper.py": "WIDTH = 8  # of a layer"}, prior="mine:Prior") == set()
    assert project({"helper.py": "WIDTH = 64"}, prior="mine:Prior") == {"init", "train", "evaluate_own"}


def test_own_code_reruns_only_the_stages_that_use_it(project):
    write({"networks/loss.py": "", "networks/scores.py": "", "networks/unused.py": "", "networks/sizes.json": "1"})
    params = {"objective": "loss:f", "evaluate": {"own": "scores:f"}}
    assert project({"networks/loss.py": "A = 1"}, **params) == {"train"}
    assert project({"networks/scores.py": "A = 1"}, **params) == {"evaluate_own"}
    assert project({"networks/unused.py": "A = 1"}, **params) == set()
    assert project({"networks/sizes.json": "2"}, **params) == {"train", "evaluate_own"}


def test_missing_and_broken_code_is_named(project):
    with pytest.raises(iwae.IwaeError, match=r"Put absent\.py in networks"):
        project({}, prior="absent:Prior")
    write({"networks/broken.py": "def f(:"})
    with pytest.raises(iwae.IwaeError, match=r"broken\.py is not valid Python"):
        project({}, prior="broken:Prior")


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [own for name, group in project["optional-dependencies"].items() if name != "dev" for own in group]
    declared = {re.split("[<>=]", own)[0].lower() for own in (*project["dependencies"], *extras)}
    imported = {name.partition(".")[0] for file in PACKAGE.rglob("*.py") for name in SOURCES.imports(file)}
    providers = importlib.metadata.packages_distributions()
    others = imported - sys.stdlib_module_names - {"iwae", "*"}
    assert [
        name for name in others if declared.isdisjoint(own.lower().replace("_", "-") for own in providers[name])
    ] == []
