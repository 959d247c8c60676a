"""Installing into a clean environment, outside the checkout."""

import subprocess
import sys

import pytest
import torch

from tests.pipeline.project import TRAINING, Project

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("install")]


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Shared, because the dependencies take minutes to install. It gets only those that iwae declares."""
    path = tmp_path_factory.mktemp("venv")
    subprocess.run([sys.executable, "-m", "venv", path], check=True)
    return path


def installed(tmp_path, venv, requirement):
    outside, pinned = Project(tmp_path, venv / "bin"), f"torch=={torch.__version__.partition('+')[0]}"
    outside.run("pip", "uninstall", "--yes", "iwae")
    outside.run("pip", "install", "--quiet", "--no-compile", pinned, requirement)
    outside.run("iwae", "init", "study")
    return Project(tmp_path / "study", venv / "bin")


@pytest.fixture
def source(tmp_path):
    return Project.from_checkout(tmp_path / "source", more=["pyproject.toml", "README.md"])


def test_a_wheel_makes_a_project_in_which_an_upgrade_reruns_what_changed(tmp_path, venv, source):
    source.run("python", "-m", "build", "--outdir", tmp_path)
    project = installed(tmp_path, venv, next(tmp_path.glob("*.whl")))
    assert project.run("git", "status", "--short") == ""
    assert project.ran("repro")[-1] == "report"
    project.commit().run("dvc", "exp", "run", "-S", "prune.threshold=0.05")
    assert "parameters" in project.run("dvc", "metrics", "diff")

    source.append("src/iwae/report/charts.py")
    project.run("pip", "install", "--quiet", "--force-reinstall", "--no-deps", source.path)
    assert project.ran("repro") == ["library", "report"]
    source.append("src/iwae/training/loop.py")
    project.run("pip", "install", "--quiet", "--force-reinstall", "--no-deps", source.path)
    assert project.ran("repro", "train@s1") == ["library", "plan", TRAINING[0]]


def test_a_git_url_gives_a_library_and_a_project_that_needs_no_activation(tmp_path, venv, source):
    project = installed(tmp_path, venv, f"git+{source.path.as_uri()}")
    code = "import iwae; d = iwae.load_dataset('mnist'); "
    code += "print(iwae.fit(iwae.mlp(d), d, epochs=1, backend='fused').step, iwae.__file__)"
    assert f"2980 {venv}/" in project.run("python", "-c", code)
    project.environment["PATH"] = "/usr/bin:/bin"
    project.run(venv / "bin/dvc", "exp", "run", "--temp", "-S", "k=2", "train@s1")
    header = project.run(venv / "bin/dvc", "exp", "show", "--only-changed", "--csv").splitlines()[0]
    assert "k" in header.split(",")
