"""The records of full-length runs, and what is made from them."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

import iwae
from benchmarks import results
from tests.helpers import ROOT
from tests.pipeline.project import Project, wait_for

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def test_the_manual_shows_the_records():
    assert results.page_with_tables(results.read_records()) == results.PAGE.read_text()


def test_only_an_unchanged_run_fills_a_cell_of_the_paper():
    def table(**changes):
        parameters = results.DEFAULTS | {"preset": "paper"} | changes
        found = {"test": {"nll": 12.345, "samples": 5000}, "units": {"layer1": 7, "layer2": 3}}
        return results.paper_table({"run": {"parameters": parameters, "results": found}})

    assert "| 2 | IWAE | 5 | 83.89 (21+5): **12.35 (7+3)** |" in table(layers=2, k=5)
    assert table(seed=4).count("12.35") == 1
    for changes in (
        {"recipe": "fast"},
        {"preset": "quick"},
        {"lr": 0.1},
        {"objective": "dreg"},
        {"evaluate.examples": 9},
    ):
        assert "12.35" not in table(**changes)


def test_table_2_takes_only_a_last_stage_after_the_right_run():
    def record(nll, k, **more):
        parameters = results.DEFAULTS | {"preset": "paper", "k": k} | more.pop("parameters", {})
        return {"parameters": parameters, "results": {"test": {"nll": nll, "samples": 5000}}} | more

    backward = {"resample": 50, "precision": "bf16"}
    records = {
        "vae": record(1, 1),
        "other": record(2, 5),
        "right": record(3, 50, after="vae", parameters=results.ONLY_STAGE_8, backward_pass=backward),
        "too long": record(4, 50, after="vae"),
        "wrong start": record(5, 50, after="other", parameters=results.ONLY_STAGE_8),
    }
    row = "| VAE, k=1 | 86.76 (19): **1.00** | IWAE, k=50 | 84.88 (22): **3.00**, resampled, bfloat16 |"
    assert row in results.continuation_table(records) and "3.00" not in results.paper_table(records)


@pytest.mark.slow
def test_a_stopped_run_ends_in_the_same_bytes_in_its_clone_and_in_another_checkout(tmp_path):
    first = Project.from_checkout(tmp_path / "first", more=["benchmarks"])
    commit, clone = first.run("git", "rev-parse", "HEAD").strip(), Project(first.path / "runs/trial")
    command = ("python", "benchmarks/reproduce.py", "trial", "-Spreset=smoke", "-Sschedule.s2.epochs=80")

    def record(project):
        return json.loads((project.path / "metrics/paper/trial.json").read_text())

    def in_stage_2():
        with suppress(iwae.IwaeError):  # stage 1's file may vanish while it is read
            return any(iwae.load(path).epoch > 1 for path in clone.resume_files())

    running = first.start(*command)
    wait_for(in_stage_2)
    os.killpg(running.pid, signal.SIGKILL)
    running.communicate()
    first.run(*command, "--hand-over")
    stopped = record(first)
    assert 1 < stopped["stages"]["train@s2"]["epochs"] < 81
    first.commit().run("git", "clone", "--quiet", ".", tmp_path / "second")
    second = Project(tmp_path / "second")
    assert "Give those, or another name" in second.run(*command[:4], fails=True)

    assert "Resuming at step" in first.run(*command, "--until", "train@s2")
    second.run(*command, "--until", "train@s2")
    assert Project(second.path / "runs/trial").checkpoint("s2") == clone.checkpoint("s2")
    ended = record(second)
    assert ended | {"seconds": None} == record(first) | {"seconds": None}
    assert (ended["commit"], ended["history"]["epoch"][-1], ended["results"]) == (commit, 81, {})
    assert ended["seconds"]["train@s1"] == stopped["seconds"]["train@s1"] > 0
    assert ended["seconds"]["train@s2"] > stopped["seconds"]["train@s2"]


@pytest.mark.slow
def test_a_run_goes_on_from_a_records_weights_and_counts_its_time(tmp_path):
    project = Project.from_checkout(tmp_path / "project", more=["benchmarks"])
    script, options = ("python", "benchmarks/reproduce.py"), ("-Spreset=smoke", "--until", "train@s1")
    assert "Record that run with --weights" in project.run(*script, "later", "--after", "first", *options, fails=True)
    project.run(*script, "first", *options)
    (project.path / "models").mkdir(exist_ok=True)
    (project.path / "models/first.safetensors").write_bytes(Project(project.path / "runs/first").checkpoint("s1"))
    project.run(*script, "later", "--after", "first", *options)
    assert "later has --after first" in project.run(*script, "later", *options, fails=True)

    records = results.read_records(project.path / "metrics/paper")
    first, later = records["first"], records["later"]
    assert results.epochs(later) == 2 * results.epochs(first) > 0
    assert later["history"]["validation_nll"][0] == first["history"]["validation_nll"][0]
    seconds = first["seconds"]["train@s1"] + later["seconds"]["train@s1"]
    assert results.minutes_by_stage(later) == pytest.approx([seconds / 60])


def test_the_released_recipe_follows_the_authors_curve(mnist):
    """Their program gives these -L_50 after stages 1 and 2."""
    run, ours = iwae.Run(iwae.mlp(mnist)), []
    for stage in iwae.paper_schedule()[:2]:
        ours.append(-iwae.log_likelihood(iwae.fit(run, mnist, schedule=[stage]).model, mnist.test, 50).mean)
    assert ours == pytest.approx([126.3, 106.5], rel=0.015)


def assert_weights_match_record(name, data):
    weights = {"best_1h": "best_mnist"}.get(name, name)
    run, record = iwae.load(ROOT / f"models/{weights}.safetensors"), results.read_records()[name]
    last = record["stages"]["train@s8"]
    assert run.epoch == last["epochs"]
    bound = iwae.log_likelihood(run.model, data.test, last["samples"])
    assert -bound.mean == pytest.approx(last["test_nll"], abs=2e-3)


@pytest.mark.parametrize(
    "name",
    ["fast_seed0", "fast_l2", "l1_vae_k1", "l1_iwae_k5", "l1_iwae_k50"]
    + [pytest.param(name, marks=pytest.mark.slow) for name in ("best_10m", "best_1h")],
)
def test_the_shipped_weights_are_those_of_their_record(mnist, name):
    assert_weights_match_record(name, mnist)


@pytest.mark.slow
@pytest.mark.skipif(not DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_shipped_weights_for_fashion_mnist(monkeypatch, tmp_path):
    (tmp_path / "fashion_mnist").symlink_to(DEBIAN_FASHION)
    monkeypatch.setenv("IWAE_DATA_DIR", str(tmp_path))
    assert_weights_match_record("best_1h_fashion", iwae.load_dataset("fashion_mnist"))
