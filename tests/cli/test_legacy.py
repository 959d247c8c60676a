import ast
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import iwae
from iwae.models.run import Run
from iwae.runs.recipes import PRESETS
from iwae.training.optimizers.building import prepare_state
from iwae.training.reference import ReferenceBackend
from tests.helpers import FIXTURES, resolve_settings, shared
from tests.models.test_authors_numbers import Reference

PICKLE = FIXTURES / "two_layers.pkl"


def test_import_gives_the_weights_and_adams_state_of_our_own_twelve_steps(command):
    assert command("import", PICKLE, "new.safetensors", "--json")["steps"] == 12
    imported, reference, settings = (
        iwae.load("new.safetensors"),
        Reference("two_layers"),
        resolve_settings("released", k=5),
    )
    prepare_state(ours := Run(reference.model()), settings)
    ReferenceBackend([ours], [reference], [settings]).advance([settings.hyperparameters(1e-3)], 12, 1e9)
    torch.testing.assert_close(imported.model.state_dict(), ours.model.float().state_dict())
    torch.testing.assert_close(
        imported.optimizer_state, {name: slot.float() for name, slot in ours.optimizer_state.items()}
    )


def test_the_full_size_checkpoint_gives_the_authors_figures(command, mnist):
    command("import", shared("reference/training_state3.pkl"), "s3.safetensors")
    run = iwae.load("s3.safetensors")
    assert (run.epoch, run.step) == (13, 38_740)
    assert iwae.log_likelihood(run.model, mnist.test.values[:200] > 127, 5000).mean == pytest.approx(-84.8, abs=0.3)
    assert iwae.unit_activity(run.model, mnist.train.values[:500] > 127).active() == [21]


def test_whatever_else_a_file_holds_is_never_run(command):
    class Touches:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    # Built first and then dropped, as the stack traces in files from real runs are.
    extra = pickle.dumps([Touches(), [("iwae.py", 7, "f", "x = 1")], {1, 2}, np.arange(3)], 2)[:-1] + pickle.POP
    Path("real.pkl").write_bytes(extra + PICKLE.read_bytes()[2:])
    assert command("import", "real.pkl", "new.safetensors", "--json")["layers"] == 2
    Path("other.pkl").write_bytes(pickle.dumps(Touches()))
    assert "holds something else" in command("import", "other.pkl", "other.safetensors", fails=True)
    assert not Path("ran").exists()


def test_a_checkpoint_that_will_not_load_stops_the_experiment(command):
    Path("MNISTl2vaek1").mkdir()
    Path("MNISTl2vaek1/training_state3.pkl").write_bytes(PICKLE.read_bytes()[:500_000])
    assert "truncated" in command("legacy", "-l", 2, "-c", 3, fails=True)
    assert "no checkpoint of stage 4" in command("legacy", "-l", 2, "-c", 4, fails=True)
    assert "stage 8 in MNISTl1iwaek50" in command("legacy", "-e", "iwae_to_vae", fails=True)


def test_it_goes_on_from_their_file_and_writes_what_their_scripts_read(command):
    (folder := Path("MNISTl2iwaek5")).mkdir()
    shutil.copy(PICKLE, folder / "training_state6.pkl")
    command(
        "legacy",
        "--layers",
        2,
        "--model",
        "iwae",
        "--k",
        5,
        "--dataset",
        "MNIST",
        "--checkpoint",
        6,
        "--preset",
        "smoke",
    )
    assert iwae.load(folder / "training_state8.safetensors").step == 12 + 2 * 20
    for name in (
        "test_log_likelihood_5000_samples",
        "train_log_likelihood_5000_samples",
        "test_log_likelihood_5000_samples_dead_units_removed",
    ):
        assert -600 < float((folder / f"{name}.txt").read_text()) < 0
    assert len(ast.literal_eval((folder / "numbers_of_active_units.txt").read_text())) == 2
    pictures = (
        "samples.jpg",
        "q_weights.jpg",
        "p_weights.jpg",
        "log_variances_layer_1.png",
        "log_variances_layer_2.png",
    )
    assert [Image.open(folder / name).format for name in pictures] == ["JPEG"] * 3 + ["PNG"] * 2


@pytest.mark.slow
def test_a_change_of_objective_starts_from_stage_8(command, monkeypatch):
    monkeypatch.setitem(PRESETS, "smoke", replace(PRESETS["smoke"], examples=400))  # scoring would take a minute
    first = command("legacy", "--preset", "smoke", "--json")
    second = command("legacy", "-e", "vae_to_iwae", "--preset", "smoke", "--json")
    assert (first["folder"], second["folder"]) == ("MNISTl1vaek1", "vae_to_iwae")
    assert [row["k"] for row in iwae.load("vae_to_iwae/training_state1.safetensors").history] == [1] * 8 + [50]
    assert "with preset paper" in command("legacy", fails=True)
