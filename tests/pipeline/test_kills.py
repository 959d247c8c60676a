import os
import random
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from iwae.base.files import read_yaml
from iwae.pipeline.lock import recover
from tests.pipeline.project import Project, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kills")]  # a group starts before single tests do


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[0]


@pytest.mark.parametrize(("backend", "epochs", "kills"), [("fused", 50, 20), ("reference", 15, 4)])
def test_random_kills_end_in_the_same_bytes(tmp_path, backend, epochs, kills):
    schedule = {f"schedule__s{number}__epochs": epochs for number in (1, 3)}
    whole = Project.from_checkout(tmp_path / "whole", backend=backend, recipe="paper", **schedule)
    unstarted, command = whole.copy(tmp_path / "unstarted"), ("dvc", "repro", "train@s3")
    started = time.monotonic()
    whole.run(*command)
    seconds, rng = time.monotonic() - started, random.Random(0)

    def finish(project):
        project.run(*command)
        assert project.checkpoint("s3") == whole.checkpoint("s3")
        assert read_yaml(project.path / "dvc.lock") == read_yaml(whole.path / "dvc.lock")

    broken = unstarted.copy(tmp_path / "broken")
    while kills:
        running = broken.start(*command)
        try:
            output = running.communicate(timeout=rng.uniform(0.02, 0.33) * seconds)[0]
        except subprocess.TimeoutExpired:
            kill(running)
            recover(broken.path)
            kills -= 1
        else:  # it got to the end, so begin again
            assert running.returncode == 0, output
            finish(broken)
            broken = unstarted.copy(tmp_path / f"again{rng.random()}")
    finish(broken)


def test_a_kill_while_dvc_writes_its_run_cache_costs_only_that_stage(tmp_path):
    project = Project.from_checkout(tmp_path / "project")
    project.run("dvc", "repro", "train@s1")
    before, entries = project.checkpoint("s1"), list(project.path.glob(".dvc/cache/runs/*/*/*"))
    init, train = (
        next(path for path in entries if f"iwae.pipeline {name}" in path.read_text()) for name in ("init", "train")
    )
    for path in (init, train, project.path / "dvc.lock"):
        path.unlink()
    train.with_name(".partial.tmp").touch()
    assert project.run("python", "-m", "iwae.pipeline.lock").count("was unfinished") == 2
    assert project.ran("repro", "train@s1") == ["library", "init", "train@s1"]
    assert project.checkpoint("s1") == before


def test_evaluation_resumes_and_training_resumes_on_another_processor(tmp_path):
    project = Project.from_checkout(tmp_path / "project", schedule__s1__epochs=60, evaluate__samples=15_000)
    running = project.start("dvc", "repro", "train@s1")
    wait_for(project.resume_files)
    kill(running)
    project.environment["IWAE_INSTRUCTIONS"] = "portable"
    output = project.run("dvc", "repro", "train@s1")
    assert "(portable)" in output and "Resuming at step" in output
    del project.environment["IWAE_INSTRUCTIONS"]

    lock = project.path / "dvc.lock"
    lock.write_text(lock.read_text().rpartition("path:")[0] + "pa")
    assert project.run("python", "-m", "iwae.pipeline.lock").count("was damaged") == 1
    (project.path / ".dvc/tmp/rwlock").write_text("")
    assert "rwlock was damaged" in project.run("python", "-m", "iwae.pipeline.lock")
    assert "train@s1" not in project.ran("repro", "activity")
    whole, running = project.copy(tmp_path / "whole"), project.start("dvc", "repro", "evaluate@test")
    wait_for(project.resume_files)
    kill(running)
    assert "Resuming after" in project.run("dvc", "repro", "evaluate@test")
    whole.run("dvc", "repro", "evaluate@test")
    assert read_yaml(project.path / "dvc.lock") == read_yaml(whole.path / "dvc.lock")
    assert [path.suffix for path in project.resume_files()] == [".scores"]
