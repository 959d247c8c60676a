import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import iwae
from tests.helpers import ROOT, table

SMALL = ("--latent", 4, "--hidden", 16, "--epochs", 3)


@pytest.fixture
def plants(command):
    frame = pd.DataFrame(table(), columns=list("abcde")).assign(
        name=[f"p{row}" for row in range(240)], kind=["x", "y"] * 120
    )
    frame.to_csv("plants.csv", index=False)
    command(
        "train",
        "--data",
        "plants.csv",
        "--id-column",
        "name",
        "--label-column",
        "kind",
        "--read",
        "split_seed=3",
        *SMALL,
    )
    return frame


def test_help_imports_nothing_heavy():
    code = "import sys, iwae.cli.main; print({'torch', 'numpy', 'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_mnist(command, trained, mnist):
    iwae.save(trained, "model.safetensors")
    metrics = command("evaluate", "model.safetensors", "--data", "mnist", "--samples", 40, "--examples", 50, "--json")
    assert metrics == iwae.log_likelihood(trained.model, mnist.test.subset(50), 40).metrics() | {"epochs": 25}
    pruned = command("prune", "model.safetensors", "--samples", 40, "--examples", 50, "--json")
    compared = command(
        "compare", "model.safetensors", "pruned.safetensors", "--samples", 40, "--examples", 50, "--json"
    )
    assert compared["low"] < compared["nll_change"] == pruned["nll_change"] < compared["high"]
    command("sample", "pruned.safetensors", "-n", 9)
    assert Image.open("samples.png").width >= 3 * 28


def test_evaluate_finds_the_training_files_test_split_and_scores_all_of_another(command, plants):
    data = iwae.load_dataset("plants.csv", id_column="name", label_column="kind", split_seed=3)
    run = iwae.load("run/best.safetensors")
    expected = iwae.log_likelihood(run.model, data.test, 20).metrics() | {"epochs": run.epoch}
    assert command("evaluate", "run", "--data", "plants.csv", "--samples", 20, "--json") == expected
    plants[:30].drop(columns="kind")[["name", *"edcba"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    assert (
        command("evaluate", "run", "--data", "new.csv", "--samples", 20, "--per-example", "scores.csv", "--json")[
            "examples"
        ]
        == 30 - (data.train.rows < 30).sum()
    )
    assert pd.read_csv("scores.csv")["id"].tolist() == plants["name"][:30].tolist()


def test_encode_sample_and_report_on_a_table(command, plants):
    command("encode", "run", "--data", "plants.csv")
    codes = pd.read_csv("codes.csv")
    assert (codes["id"].tolist(), codes["label"].tolist()) == (plants["name"].tolist(), plants["kind"].tolist())
    command("sample", "run", "-n", 500)
    np.testing.assert_allclose(pd.read_csv("samples.csv").std(), plants[list("abcde")].std(), rtol=1)
    command("report", "run", "--data", "plants.csv", "--samples", 30)
    assert "linear probe" in Path("report.html").read_text()


def test_own_networks_must_be_named_again(command):
    shutil.copy(ROOT / "networks/example.py", "mine.py")
    np.save("values.npy", table())
    networks = ("--encoder", "mine:Encoder", "--decoder", "mine.Decoder")
    command("train", "--data", "values.npy", "--latent", 3, "--epochs", 1, *networks)
    assert "--encoder MODULE:CLASS" in command("sample", "run", fails=True)
    assert command("evaluate", "run", "--data", "values.npy", "--samples", 5, *networks, "--json")["examples"] == 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate absent.safetensors", "no checkpoint file"),
        ("evaluate plants.csv", "not an iwae checkpoint file, or not a whole one. Give the path"),
        ("evaluate run", "Name the data with --data"),
        ("evaluate run --data mnist", "784 features"),
        ("evaluate run --data plants.csv --samples 0", "--samples"),
        ("encode run --data plants.csv --out plants.csv", "also an input"),
        ("sample run --out grid.png", ".csv or .tsv"),
        ("prune run --data plants.csv --threshold 99", "every unit"),
        ("train --data mnsit", "Did you mean mnist"),
        ("train --data plants.csv --read ignore_columns=[name,kind] --epochs 1", "--fresh"),
        ("train --read colour=red", "should be one of"),
    ],
)
def test_bad_input(command, plants, arguments, message):
    assert message in command(*arguments.split(), fails=True)


def test_init_never_overwrites(command):
    Path("params.yaml").write_text("mine")
    assert "never overwrites" in command("init", ".", fails=True)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("params.yaml", "mine")]
