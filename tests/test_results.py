"""The records of full-length runs, and what is made from them."""

import json

import pytest

import iwae
from benchmarks import results
from tests.helpers import ROOT
from tests.pipeline.project import Project


def test_the_manual_shows_the_records():
    assert results.page_with_tables(results.read_records()) == results.PAGE.read_text()


def test_only_an_unchanged_run_fills_a_cell_of_the_paper():
    def table(**changes):
        parameters = results.DEFAULTS | {"preset": "paper"} | changes
        found = {"test": {"nll": 12.345}, "units": {"layer1": 7, "layer2": 3}}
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


@pytest.mark.slow
def test_a_run_is_recorded_and_goes_on_where_it_stopped(tmp_path):
    project = Project.from_checkout(tmp_path / "project", more=["benchmarks"])
    command = ("python", "benchmarks/reproduce.py", "trial", "-Spreset=smoke", "-Srecipe=fast", "-Sk=4", "--until")
    project.run(*command, "train@s1")
    assert "Running stage 'train@s1'" not in project.run(*command, "train@s2")
    record = json.loads((project.path / "metrics/paper/trial.json").read_text())
    assert record["commit"] == project.run("git", "rev-parse", "HEAD").strip()
    assert (list(record["stages"]), record["history"]["k"], record["results"]) == (["train@s1", "train@s2"], [1, 1], {})
    assert all(record["seconds"][stage] > 0 for stage in record["stages"])
    assert "Give those, or another name" in project.run(*command[:4], fails=True)


def test_the_shipped_weights_are_those_of_their_record(mnist):
    run, record = iwae.load(ROOT / "models/fast_seed0.safetensors"), results.read_records()["fast_seed0"]
    last = record["stages"]["train@s8"]
    assert run.epoch == last["epochs"]
    bound = iwae.log_likelihood(run.model, mnist.test, last["samples"])
    assert -bound.mean == pytest.approx(last["test_nll"], abs=2e-3)
