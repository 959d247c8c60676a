import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import iwae
from iwae.base.files import read_yaml, write_json
from iwae.pipeline.plan import make_plans
from tests.helpers import FIXTURES, ROOT
from tests.pipeline.project import Project

OWN_STAGE = {"cmd": "cp metrics/test.json mine.json", "deps": ["metrics/test.json"], "outs": ["mine.json"]}


def as_made_by(release, folder, own_stage=False):
    shutil.copy(FIXTURES / f"project{release}/pipeline.yaml", folder / "dvc.yaml")
    params = (FIXTURES / f"project{release}/params.yaml").read_text()
    (folder / "params.yaml").write_text(
        "# My study\n" + params.replace("k: 1 ", "k: 3 ").replace("t: quick", "t: smoke")
    )
    (folder / "data/checkpoints").mkdir(parents=True)
    shutil.copy(FIXTURES / "format1/run.safetensors", folder / "data/checkpoints/s8.safetensors")
    if own_stage:
        pipeline = YAML().load(folder / "dvc.yaml")
        pipeline["stages"]["mine"] = OWN_STAGE
        pipeline["plots"].append("mine.json")
        YAML().dump(pipeline, folder / "dvc.yaml")


@pytest.mark.parametrize("release", [1, 2])
@pytest.mark.parametrize("own_stage", [False, True])
def test_it_keeps_what_is_the_users(command, release, own_stage):
    as_made_by(release, Path(), own_stage)
    assert "Updated dvc.yaml, params.yaml" in command("upgrade")
    pipeline, params = read_yaml(Path("dvc.yaml")), read_yaml(Path("params.yaml"))
    if own_stage:
        assert (pipeline["stages"].pop("mine"), pipeline["plots"].pop()) == (OWN_STAGE, "mine.json")
    assert pipeline == read_yaml(ROOT / "dvc.yaml")
    assert params.keys() == read_yaml(ROOT / "params.yaml").keys() and "own" in params["evaluate"]
    assert make_plans(params)["s1"]["settings"]["k"] == 3 and Path("params.yaml").read_text().startswith("# My study")
    assert iwae.load("data/before_upgrade/1/checkpoints/s8.safetensors").epoch > 0
    assert "up to date" in command("upgrade") and not Path("data/before_upgrade/2").exists()


@pytest.mark.parametrize(("kind", "recipe", "expected"), [("mlp", "released", "mlp"), ("table", "best", None)])
def test_a_table_keeps_the_model_that_it_had(command, kind, recipe, expected):
    as_made_by(2, Path())
    Path("params.yaml").write_text(Path("params.yaml").read_text().replace("data/builtin.txt", "rows.csv"))
    write_json("data/plan/init.json", {"kind": kind})
    write_json("data/plan/report.json", {"recipe": recipe})
    command("upgrade")
    params = read_yaml(Path("params.yaml"))
    assert (params["network"]["kind"], params["recipe"]) == (expected, recipe)


def test_it_refuses_another_folder_and_a_clash_of_names(command):
    assert "holds no project" in command("upgrade", fails=True)
    as_made_by(2, Path())
    text = Path("dvc.yaml").read_text().replace("stages:\n", "stages:\n  evaluate_own:\n    cmd: echo\n")
    Path("dvc.yaml").write_text(text)
    assert "Rename yours" in command("upgrade", fails=True) and Path("dvc.yaml").read_text() == text


@pytest.mark.slow
def test_an_old_project_names_the_command_and_runs_after_it(tmp_path):
    Project(tmp_path).run(sys.executable, "-m", "iwae", "init", "old")
    as_made_by(1, tmp_path / "old", own_stage=True)
    project = Project(tmp_path / "old")
    assert "Run `iwae upgrade`" in project.run("dvc", "repro", fails=True)
    project.run("iwae", "upgrade")
    assert project.ran("repro", "mine")[-1] == "mine" and project.metrics("test")["epochs"] == 8
