import os
import random
import signal
import time

import pytest

from tests.pipeline.project import Project, wait_for

pytestmark = pytest.mark.slow


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)
    return process.communicate()[0]


@pytest.mark.parametrize(("backend", "epochs", "kills"), [("fused", 200, 20), ("reference", 60, 6)])
def test_random_kills_end_in_the_same_bytes(tmp_path, backend, epochs, kills):
    schedule = {f"schedule__s{number}__epochs": epochs for number in (2, 5, 8)}
    whole = Project.from_checkout(
        tmp_path / "whole", backend=backend, recipe="paper", evaluate__samples=4000, **schedule
    )
    broken, target = whole.copy(tmp_path / "broken"), "evaluate@test"
    started = time.monotonic()
    whole.run("dvc", "repro", target)
    stage_seconds, rng, output = (time.monotonic() - started) / 12, random.Random(0), ""
    for _ in range(kills):
        running = broken.start("dvc", "repro", target)
        time.sleep(rng.uniform(0.2, 1.8) * stage_seconds)
        if running.poll() is not None:  # it finished, so begin again
            assert broken.checkpoint("s8") == whole.checkpoint("s8"), running.communicate()[0]
            broken = Project.from_checkout(
                tmp_path / f"again{_}", backend=backend, recipe="paper", evaluate__samples=4000, **schedule
            )
            continue
        output += kill(running)
    output += broken.run("dvc", "repro", target)
    assert "Resuming at step" in output and "ERROR" not in output
    assert broken.checkpoint("s8") == whole.checkpoint("s8")
    assert (broken.path / "dvc.lock").read_text() == (whole.path / "dvc.lock").read_text()


def test_evaluation_resumes_and_training_resumes_on_another_processor(tmp_path):
    project = Project.from_checkout(tmp_path / "project", schedule__s1__epochs=150, evaluate__samples=10_000)
    running = project.start("dvc", "repro", "train@s1")
    wait_for(project.resume_files)
    kill(running)
    project.environment["IWAE_INSTRUCTIONS"] = "portable"
    output = project.run("dvc", "repro", "train@s1")
    assert "(portable)" in output and "Resuming at step" in output
    del project.environment["IWAE_INSTRUCTIONS"]

    project.run("dvc", "repro", "activity")
    whole, running = project.copy(tmp_path / "whole"), project.start("dvc", "repro", "evaluate@test")
    wait_for(project.resume_files)
    kill(running)
    assert "Resuming after" in project.run("dvc", "repro", "evaluate@test")
    whole.run("dvc", "repro", "evaluate@test")
    assert (project.path / "dvc.lock").read_text() == (whole.path / "dvc.lock").read_text()
