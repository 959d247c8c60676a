import multiprocessing
import os
import time
from pathlib import Path

import pandas as pd
import pytest

import iwae
from tests.helpers import table

TRAIN = ("train", "--latent", 2, "--hidden", 8, "--epochs", 1)


@pytest.fixture
def files(command):
    rows = pd.DataFrame(table(), columns=list("abcde"))
    Path("parts").mkdir()
    for name, part in (
        ("rows.csv", rows),
        ("copy.csv", rows),
        ("parts/train.csv", rows[:200]),
        ("parts/test.csv", rows[200:]),
    ):
        part.to_csv(name, index=False)
    os.link("rows.csv", "link.csv")
    command(*TRAIN, "--data", "rows.csv")
    command(*TRAIN, "--data", "parts", "--out", "split")
    return lambda: {path: path.read_bytes() for path in Path().rglob("[!.]*.*")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("prune run --data rows.csv --threshold 0 --out run/best.safetensors", "also an input"),
        ("prune run --data rows.csv --threshold 0 --out run/last.safetensors", "also an input"),
        ("evaluate split --data parts --per-example parts/test.csv", "also an input"),
        ("encode run --data rows.csv --out link.csv", "also an input"),
        ("train --data rows.csv --fresh --warm-start run/best.safetensors --out run", "is an input"),
        ("train --data run/history.csv --fresh --out run", "is an input"),
        ("sample run --out rows.csv", "training data"),
        ("sample run --out copy.csv", "training data"),
        ("sample split --out parts/test.csv", "training data"),
        ("evaluate run --data rows.csv --samples 1000000000 --per-example rows.csv/scores.csv", "Cannot write"),
        ("train --data rows.csv --epochs 1000000000 --out rows.csv/run", "Cannot write"),
    ],
)
def test_it_is_refused_before_the_work(command, files, arguments, message):
    before = files()
    assert message in command(*arguments.split(), fails=True)
    assert files() == before


def test_repeating_a_command_refreshes_its_output(command, files):
    for arguments, output in (
        ("sample run", "samples.csv"),
        ("sample split --out parts/samples.csv", "parts/samples.csv"),
        ("evaluate split --data parts --samples 5 --per-example parts/scores.csv", "parts/scores.csv"),
    ):
        command(*arguments.split())
        first = Path(output).read_text()
        command(*arguments.split(), "--seed", 1)
        assert Path(output).read_text() != first
    for _ in range(2):
        command(
            "prune", "run", "--data", "rows.csv", "--threshold", 0, "--samples", 2, "--out", "run/small.safetensors"
        )


def hold(folder, holding):
    with iwae.RunFolder(folder).locked():
        holding.set()
        time.sleep(120)


def test_a_second_run_is_refused_and_a_killed_one_leaves_no_lock(command, files):
    context, before = multiprocessing.get_context("fork"), files()
    first = context.Process(target=hold, args=("run", holding := context.Event()))
    first.start()
    try:
        assert holding.wait(60)
        assert "Another run is training in run" in command(*TRAIN, "--data", "rows.csv", "--fresh", fails=True)
        assert files() == before
    finally:
        first.kill()
        first.join()
    assert command(*TRAIN, "--data", "rows.csv", "--fresh", "--json")["epoch"] == 1
