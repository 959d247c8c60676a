import hashlib
import json
import os
import re
import shutil
import signal

import pandas as pd
import pytest

import iwae
from tests.helpers import ROOT, table
from tests.pipeline.project import TRAINING, Project, wait_for
from tests.tables.conftest import orders, with_gaps
from tests.test_manual import follow

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dvc")]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    project = Project.from_checkout(tmp_path_factory.mktemp("dvc") / "baseline")
    assert project.ran("repro")[:12] == ["library", "plan", "prepare", "init", *TRAINING]
    return project.commit()


@pytest.fixture
def project(baseline, tmp_path):
    return baseline.copy(tmp_path / "project")


def trains(stages):
    return [stage for stage in stages if stage in ("prepare", "init", *TRAINING)]


def test_the_outputs(project):
    assert project.ran("repro") == ["library"]
    assert project.run("git", "status", "--short") == ""
    assert {"nll", "stderr", "samples", "examples"} <= set(project.metrics("test")) & set(project.metrics("train"))
    assert {"nll", "nll_change", "nll_change_stderr", "parameters"} <= set(project.metrics("pruned"))
    evaluated = project.run(
        "iwae", "evaluate", "data/checkpoints/s8.safetensors", "--samples=50", "--examples=100", "--json"
    )
    assert json.loads(evaluated[evaluated.index("{") :]) == project.metrics("test")
    plots = json.loads(project.run("dvc", "plots", "show", "--json"))
    assert "errors" not in plots and "metrics/figures/samples.png" in plots["data"]
    charts = [chart["content"]["data"]["values"] for (chart,) in plots["data"].values() if chart["type"] == "vega"]
    assert len(charts) == 3 and all(len(points) > 3 for points in charts)
    assert project.resume_files() == set()


def test_a_fresh_clone_rebuilds_what_git_lacks_to_the_same_bytes(baseline, tmp_path):
    baseline.run("git", "clone", "--quiet", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    clone.run("dvc", "repro")
    assert clone.run("git", "status", "--short") == ""
    assert all((clone.path / name).exists() for name in ("metrics/figures/samples.png", "metrics/report.html"))
    assert clone.checkpoint("pruned") == baseline.checkpoint("pruned")


def test_analysis_parameters_and_plot_code_train_nothing(project):
    assert project.ran("exp", "run", "-S", "prune.threshold=0.05")[1:] == ["plan", "prune", "evaluate_pruned", "report"]
    assert project.metrics("pruned")["parameters"] < project.metrics("pruned", "HEAD")["parameters"]
    *_, head, tried = project.run("iwae", "experiments").splitlines()
    assert tried.endswith("prune.threshold=0.05") and f"{project.metrics('test')['nll']:.2f} +-" in head
    project.append("src/iwae/report/charts.py")
    project.append("src/iwae/base/progress.py")
    for name in ("models/ladder.py", "training/loop.py"):
        project.append(f"src/iwae/{name}", '# A comment.\n\n"""A docstring."""\n')
    project.append("src/iwae/kernels/common/tile.h", "// A comment.\n")
    assert project.ran("repro") == ["library", "report"]
    assert project.ran("exp", "run", "-S", "evaluate.samples=7", "evaluate@test") == [
        "library",
        "plan",
        "evaluate@test",
    ]
    assert "samples" in project.run("dvc", "metrics", "diff")


def test_a_stages_rate_trains_from_there_and_going_back_is_cached(project, baseline):
    assert trains(project.ran("exp", "run", "-S", "schedule.s6.lr=1e-05", "train@s8")) == TRAINING[5:]
    assert project.checkpoint("s8") != baseline.checkpoint("s8")
    assert project.ran("exp", "run", "-S", "schedule.s6.lr=null", "train@s8") in (["library"], ["library", "plan"])
    assert project.checkpoint("s8") == baseline.checkpoint("s8")


def test_k_trains_all_eight_and_temp_and_queued_runs_agree(project, baseline, tmp_path):
    assert trains(project.ran("exp", "run", "-S", "k=3", "train@s8")) == TRAINING
    for name, mode in (("apart", "--temp"), ("waiting", "--queue")):
        other = baseline.copy(tmp_path / name)
        other.run("dvc", "exp", "run", mode, "-n", name, "-S", "k=3", "train@s2")
        if mode == "--queue":
            # The queued copy must not import the workspace's code, as an editable install would have it do.
            other.append("src/iwae/models/model.py", "raise RuntimeError\n")
            other.environment["PYTHONPATH"] = str(other.path / "src")
            other.run("dvc", "exp", "run", "--run-all")
        revision = other.run("git", "for-each-ref", "--format=%(objectname)", f"refs/exps/**/{name}").strip()
        digest = hashlib.md5(project.checkpoint("s2")).hexdigest()
        assert digest in other.run("git", "show", f"{revision}:dvc.lock")
        assert digest not in other.run("git", "show", "HEAD:dvc.lock")


def test_diagnostics_and_a_change_of_objective_leave_the_eight_stages(project):
    switches = [f"-Sdiagnostics.{name}=true" for name in ("bdmc", "gap", "units_curve", "export_all")]
    assert trains(project.ran("exp", "run", *switches, "-S", "continue_with=[iwae]")) == []
    assert all(project.metrics(name) for name in ("ais", "bdmc", "gap", "units_curve", "probe"))
    assert "and not run" not in (project.path / "metrics/report.html").read_text()
    assert len(pd.read_csv(project.path / "metrics/exports/codes.csv")) == 600
    assert project.metrics("continue_iwae/test")["epochs"] == project.metrics("continue_iwae/pruned")["epochs"] == 9
    report = (project.path / "metrics/continue_iwae/report.html").read_text()
    assert "VAE (k = 1), then IWAE (k = 50, backward through 50 resampled)" in report


def test_the_paper_tutorial(project):
    printed = follow(ROOT / "docs/tutorials/paper.md", project)
    assert f"Test NLL:      {project.metrics('test')['nll']:.2f} +-" in printed
    assert re.search(r"five +mnist \(dynamic\) +smoke +iwae +5 +8 +50 ", printed)


def test_the_idea_tutorial(project):
    printed = follow(ROOT / "docs/tutorials/idea.md", project)
    assert "95% interval" in printed and "prior=student:Prior" in printed
    assert "not_pruned" not in project.metrics("pruned")


def test_a_bad_parameter_stops_in_plan(project):
    output = project.run("dvc", "exp", "run", "-S", "objective=iwea", fails=True)
    assert "objective is 'iwea'" in output and "Running stage 'prepare'" not in output


def test_an_edit_or_ctrl_c_during_a_stage_fails_it_and_keeps_the_work(project):
    project.set(schedule__s8__epochs=120)
    running, source = project.start("dvc", "repro", "train@s8"), project.path / "src/iwae/training/loop.py"
    wait_for(project.resume_files)
    os.killpg(running.pid, signal.SIGINT)
    assert "Traceback" not in running.communicate()[0] and running.returncode != 0
    (saved,), original = project.resume_files(), source.read_text()

    step, running = iwae.load(saved).step, project.start("dvc", "repro", "train@s8")
    wait_for(lambda: iwae.load(saved).step > step)
    source.write_text(original + "EDITED = True\n")
    assert "iwae/training/loop.py changed while this stage ran" in running.communicate()[0] and running.returncode != 0
    source.write_text(original)
    assert "after 127 finished epochs" in project.run("dvc", "repro", "train@s8")


def test_own_data_and_own_parts(project):
    (path := project.path / "data/own/plants.csv").parent.mkdir()
    pd.DataFrame(table(), columns=list("abcde")).to_csv(path, index=False)
    shutil.copy(ROOT / "tests/models/own_parts.py", project.path / "networks/mine.py")
    parts = {"network__encoder": "OneWay", "network__decoder": "Decoder", "prior": "MixturePrior"}
    parts |= {"data__likelihood": "Laplace", "objective": "tempered", "optimizer": "two_rates"}
    project.set(
        data__path="data/own/plants.csv",
        k=2,
        latent=3,
        diagnostics__gap=True,
        **{key: f"mine:{name}" for key, name in parts.items()},
    )
    output = project.run("dvc", "repro")
    assert max(output.index("cannot be pruned"), output.index("has no inverse")) < output.index("train@s1")
    page = (project.path / "metrics/report.html").read_text()
    assert "meet no linear layer" in page and "has no inverse" in page and "tempered (k = 2)" in page
    assert pd.read_csv(project.path / "metrics/curves/s1.csv")["lr"].tolist() == [3e-3]
    path.touch()
    assert project.ran("repro") == ["library"]
    project.append("networks/mine.py")
    assert trains(project.ran("repro", "train@s1")) == ["init", "train@s1"]
    project.append("data/own/plants.csv", "1,2,3,4,5\n")
    assert trains(project.ran("repro", "train@s1")) == ["prepare", "init", "train@s1"]


def test_a_messy_table_in_a_project_of_tcsh_users(project):
    if shutil.which("tcsh"):
        project.environment["SHELL"] = shutil.which("tcsh")
    (path := project.path / "data/own/orders.csv").parent.mkdir()
    with_gaps(orders()).to_csv(path, index=False)
    project.run("dvc", "exp", "run", "-S", "data.path=data/own/orders.csv", "-S", "table.draws=1")
    assert "relative_error" in project.run("dvc", "metrics", "diff")
    outputs = {file.name: len(pd.read_csv(file)) for file in project.path.glob("metrics/table/*/*")}
    assert outputs == dict.fromkeys([f"filled{end}.csv" for end in ("", "_low", "_high", "_1")], 400) | {
        "scores.csv": 400,
        "samples.csv": 1000,
    }
    assert "times the error" in (project.path / "metrics/report.html").read_text()


def test_own_hyperparameters_and_metrics(project):
    (project.path / "networks/sizes.py").write_text("WIDTH = 8")
    (project.path / "networks/scores.py").write_text(
        "def scores(model, data, examples=2):\n"
        "    return {'width': model.decoders[0][0].out_features, 'mean': data.test[:examples].values.float().mean()}"
    )
    (project.path / "networks/mine.py").write_text(
        "from torch import nn\nfrom sizes import WIDTH\n"
        "def Decoder(features, latent, times=1):\n"
        "    return nn.Sequential(nn.Linear(latent, times * WIDTH), nn.Linear(times * WIDTH, features))"
    )
    project.set(network__encoder="example:Encoder", network__decoder="mine:Decoder", evaluate__own="scores:scores")
    project.set(own={"times": 2, "examples": 3})
    project.run("dvc", "repro", "evaluate_own")
    project.commit()
    assert project.metrics("own")["width"] == 16
    project.run(
        "iwae", "sample", "data/checkpoints/s8.safetensors", "--encoder=example:Encoder", "--decoder=mine:Decoder"
    )
    assert project.ran("exp", "run", "-S", "own.examples=9", "evaluate_own") == ["library", "plan", "evaluate_own"]
    assert re.search(r"own.json +mean", project.run("dvc", "metrics", "diff"))
    (project.path / "networks/sizes.py").write_text("WIDTH = 5")
    assert trains(project.ran("repro", "init")) == ["init"]
