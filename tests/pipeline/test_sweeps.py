import csv
import hashlib
import os
import re
import shutil
import statistics
import sys
from contextlib import suppress

import pytest

import iwae
from iwae.pipeline.sweeps.grid import as_override, make_cells, parse_axes, with_overrides
from iwae.runs.recipes import PRESETS
from tests.helpers import ROOT
from tests.pipeline.project import Project, wait_for
from tests.pipeline.slurm import running_slurm


@pytest.mark.parametrize(("grid", "cells", "distinct"), [("table1", 48, 40), ("table2", 4, 4), ("fixed_mnist", 24, 20)])
def test_named_grids(monkeypatch, grid, cells, distinct):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    made = make_cells(grid, parse_axes(["seed=0,1"]))
    assert (len(made), len({cell.key for cell in made})) == (cells, distinct)
    assert {cell.plans["s8"]["epochs"] for cell in made} == {2187}


def test_axes():
    values = parse_axes(["x=1e-05,[100,50],null,no,a b,200-400"])["x"]
    assert values == [1e-5, [100, 50], None, "no", "a b", "200-400"]
    assert list(map(as_override, values)) == ["1e-05", "[100,50]", "null", "no", '"a b"', '"200-400"']
    with pytest.raises(iwae.IwaeError, match="NAME=VALUE"):
        parse_axes(["k"])


def test_an_override_means_what_it_means_to_dvc():
    params = (ROOT / "params.yaml").read_text().replace("data/builtin.txt", "table.csv")
    axes = parse_axes(["data={split_seed: 1},{split_seed: 2}", "evaluate={samples:7}", "+own.df=5"])
    values = with_overrides(params, {name: own[-1] for name, own in axes.items()})
    assert (values["data"]["path"], values["data"]["split_seed"]) == ("table.csv", 2)
    assert (values["evaluate"]["samples"], values["evaluate"]["seed"], values["own"]) == (7, 0, {"df": 5})
    with pytest.raises(iwae.IwaeError, match="Could not override 'kk'"):
        with_overrides(params, {"kk": 1})


def logs(project):
    return "".join(path.read_text() for path in project.path.glob(".iwae/sweeps/logs/*.log"))


def experiments(project):
    return project.run("git", "for-each-ref", "--format=%(objectname)", "refs/exps").split()


@pytest.mark.slow
def test_a_local_sweep_shares_work_survives_failures_and_repeats_nothing(tmp_path):
    project = Project.from_checkout(tmp_path / "project", backend="reference", evaluate__own="example:metrics")
    command = ("iwae", "sweep", "-Sobjective=vae,iwae,iwea", "-Sprune.threshold=0.01,99", "-Sseed=0,1")
    output = project.run(*command, "--pack=2", fails=True)
    assert "4 of 12 cells to run" in output and "6 cell(s) failed" in output
    log = re.search(r"objective=vae prune.threshold=99 seed=1: (\S+)", output)[1]
    assert "would remove every unit" in project.run("cat", log)
    assert [logs(project).count(f"Running stage '{stage}'") for stage in ("prepare", "train@s8")] == [1, 0]

    assert "s8: 2 run(s) in one model" in logs(project)
    assert {path.suffix for path in project.resume_files()} <= {".scores"}

    nlls = [project.metrics("test", commit)["nll"] for commit in experiments(project)]
    data, smoke = iwae.load_dataset("mnist").limited_to(PRESETS["smoke"].sizes), PRESETS["smoke"]
    schedule = [stage._replace(epochs=1) for stage in iwae.paper_schedule()]
    alone = [iwae.fit(iwae.mlp(data, seed=seed), data, schedule=schedule, seed=seed).model for seed in (0, 1)]
    assert nlls == pytest.approx([-iwae.log_likelihood(m, data.test, smoke.samples).mean for m in alone], abs=0.01)
    row = next(csv.DictReader((project.path / "sweeps/sweep.csv").read_text().splitlines()))
    figures = [float(row[name]) for name in ("nll", "nll_std", "seeds", "published_nll")]
    assert figures == pytest.approx([statistics.mean(nlls), statistics.stdev(nlls), 2, 86.76], abs=1e-3)
    errors = [project.metrics("own", commit)["tail_nll"] for commit in experiments(project)]
    assert float(row["own_tail_nll"]) == pytest.approx(statistics.mean(errors)) and "| tail_nll |" in output
    assert r"$\pm$" in (project.path / "sweeps/sweep.tex").read_text()
    assert project.run("dvc", "exp", "show", "--csv").count("objectivevae") == 2
    assert "0 of 2 cells to run" in project.run("iwae", "sweep", "-Sseed=0,1")


@pytest.mark.slow
def test_a_pack_goes_on_without_a_run_that_diverges(tmp_path):
    sound = Project.from_checkout(tmp_path / "sound", backend="reference")
    sound.run("dvc", "repro", "init")
    wild = sound.copy(tmp_path / "wild")
    wild.set(lr=1000)
    wild.run("dvc", "repro", "init")
    output = sound.run("python", "-m", "iwae.pipeline.sweeps.pack_training", ".", "../wild")
    assert "s1: 2 run(s) in one model" in output and "s2: 1 run(s) in one model" in output
    assert iwae.load(sound.path / "data/checkpoints/s8.safetensors").epoch == 8
    assert not (wild.path / "data/checkpoints/s1.safetensors").exists()


@pytest.mark.slow
@pytest.mark.xdist_group("kills")
@pytest.mark.skipif(
    not shutil.which("slurmctld") or os.geteuid() != 0, reason="needs Slurm's daemons, and root for slurmd"
)
def test_a_slurm_job_that_is_killed_requeues_and_ends_in_the_same_bytes(tmp_path):
    project = Project.from_checkout(tmp_path / "project", schedule__s3__epochs=100)
    whole = project.copy(tmp_path / "whole")
    with running_slurm(tmp_path / "slurm") as variables:
        project.environment |= variables
        sweep = project.start("iwae", "sweep", "--slurm", "-Sseed=0,1", "--sbatch", "partition=main")

        def in_mid_stage():
            assert sweep.poll() is None, sweep.communicate()[0]
            with suppress(iwae.IwaeError):  # a finished stage's file may vanish while it is read
                both_started = logs(project).count("Running stage 'train@s3'") == 2
                return both_started and any(10 < iwae.load(path).epoch < 70 for path in project.resume_files())

        wait_for(in_mid_stage, 600)
        first, second = project.run("squeue", "--noheader", "--format=%i").split()
        project.run("scontrol", "requeue", first)  # as pre-emption does
        project.run("scancel", "--signal=USR2", second)  # as the time limit's warning does
        output = sweep.communicate(timeout=600)[0]
    assert sweep.returncode == 0, output + logs(project)
    assert "Resuming at step" in logs(project)
    locks = "".join(project.run("git", "show", f"{commit}:dvc.lock") for commit in experiments(project))
    for seed in (0, 1):
        whole.set(seed=seed)
        whole.run("dvc", "repro", "train@s8")
        assert hashlib.md5(whole.checkpoint("s8")).hexdigest() in locks
