"""`fit`, `iwae train` and the pipeline give the same plan and the same checkpoint for the same request."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import iwae
from iwae.models.architectures import build_model
from iwae.pipeline.plan import make_plans
from iwae.pipeline.stage import Stage
from iwae.runs.plan import Earlier, Request, plan_run
from iwae.runs.recipes import Facts
from stages import init, prepare, train
from tests.helpers import ROOT, table

ESTIMATORS = [{}, {"k": 3}, {"k": 4, "objective": "dreg"}, {"k": 4, "objective": "miwae"}, {"k": 3, "objective": "vae"}]
EXTRAS = [{}, {"batch_size": 16}, {"optimizer": "adamw"}, {"clip_norm": 5.0}, {"optimizer": "torch.optim:Adagrad"}]


def random_request(seed):
    """The data's file, and a request in the words of params.yaml."""
    rng, kind = np.random.default_rng(seed), ("bits", "pixels", "numbers", "words")[seed % 4]
    if kind in ("bits", "pixels"):
        np.save(path := "data.npy", rng.integers(2 if kind == "bits" else 256, size=(50, 4, 4), dtype=np.uint8))
    else:
        frame = pd.DataFrame(table(50, 3, seed), columns=list("abc"))
        frame.assign(**{"d": rng.choice(["u", "v"], 50)} if kind == "words" else {}).to_csv(
            path := "data.csv", index=False
        )
    request = {"seed": int(rng.integers(3)), **rng.choice(ESTIMATORS), **rng.choice(EXTRAS)}
    request |= rng.choice([{}, {}, {"recipe": "paper"}, {"recipe": "fast"}, {"recipe": "best"}])
    request |= rng.choice([{}, {}, {"network": "mlp", "layers": 2}, {"network": "resnet"}])
    request |= {"k": 2} if "recipe" in request and "k" not in request else {}  # params.yaml says k: 1 unless told
    return path, request | rng.choice([{}, {"lr": 0.002}, {"scheduler": "cosine"}]) | {"hidden": 4}


def through_the_pipeline(path, request, schedule=None):
    params = {name: value for name, value in request.items() if name != "network"}
    params |= {"network": {"kind": request.get("network")}, "data": {"path": path}, "schedule": schedule or {}}
    shutil.copy(ROOT / "dvc.yaml", ".")
    Path("params.yaml").write_text(json.dumps(params))
    Path("data/plan").mkdir(parents=True)
    for name, plan in (plans := make_plans(params)).items():
        Path(f"data/plan/{name}.json").write_text(json.dumps(plan))
    prepare.main(Stage("prepare"))
    init.main(Stage("init"))
    for number in range(1, 9):
        train.main(Stage("train", f"s{number}", f"s{number - 1}"))
    return plans


def assert_same_runs(first, second):
    assert (first.history, first.position, first.settings) == (second.history, second.position, second.settings)
    assert (first.model.architecture, first.model.schema) == (second.model.architecture, second.model.schema)
    assert first.model.seen_rows == second.model.seen_rows != ()
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(first.optimizer_state, second.optimizer_state, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(16))
def test_the_three_ways_in_agree(command, monkeypatch, seed):
    monkeypatch.setattr("iwae.runs.recipes.best_epochs", lambda total: [1, 2, 0, 0, 1, 0, 0, 1])
    monkeypatch.setattr("iwae.cli.training_commands._calibrate_checkpoints", lambda *_: None)
    path, request = random_request(seed)
    plans = through_the_pipeline(path, request)
    command("train", "--data", path, *(f"--{name.replace('_', '-')}={value}" for name, value in request.items()))
    by_command = iwae.load("run/last.safetensors")
    assert_same_runs(iwae.load("data/checkpoints/s8.safetensors"), by_command)
    assert iwae.load("data/checkpoints/best/s8.safetensors").history == iwae.load("run/best.safetensors").history

    data = iwae.load_dataset(path, **plans["prepare"]["options"])
    arguments = {name: value for name, value in request.items() if name not in ("network", "layers", "hidden")}
    if plans["report"]["recipe"] != "best":  # `fit` has no presets, so this says what `quick` is
        stages = iwae.paper_schedule(plans["report"]["recipe"])
        lr = arguments.pop("lr", stages[0].lr if "scheduler" in request else None)
        arguments["schedule"] = [own._replace(epochs=min(own.epochs, 3), lr=lr or own.lr) for own in stages]
        if ":" in request.get("optimizer", "") and "lr" not in request:  # a schedule would replace the optimiser's rate
            return
    assert_same_runs(iwae.fit(build_model(data, **plans["init"]), data, **arguments), by_command)


def test_the_pipeline_analyses_the_best_epoch_of_an_overfitted_run(command):
    pd.DataFrame(np.random.default_rng(0).normal(size=(30, 12))).to_csv(
        "noise.csv", index=False, header=list("abcdefghijkl")
    )
    request = {"network": "mlp", "optimizer": "adam", "lr": 0.01}
    through_the_pipeline("noise.csv", request, {"s7": {"epochs": 300}, "s8": {"epochs": 300}})
    best, last = (iwae.load(f"data/checkpoints/{name}.safetensors") for name in ("best/s8", "s8"))
    bounds = [row["validation_nll"] for row in last.history]
    assert best.epoch == 1 + np.argmin(bounds) < 300 and bounds[-1] > min(bounds) + 5


def test_a_dataset_of_images_gets_the_recipe_of_an_array(mnist):
    bits = (mnist.train.values[:40].reshape(-1, 1, 28, 28) > 127).float()
    forms = (
        iwae.load_dataset(bits, validation_fraction=0, test_fraction=0),
        iwae.Data(torch.utils.data.TensorDataset(bits)),
    )
    first, second = (
        iwae.fit(iwae.ladder(data, hidden=2, latent=[1, 2]), data, recipe="best", epochs=1) for data in forms
    )
    assert first.settings == second.settings and first.history[0]["lr"] == second.history[0]["lr"] == 0.008


def test_the_fast_recipe_guards_two_layers_against_drift():
    def guards(**request):
        settings = plan_run(Request("fast", epochs=1, **request), Facts()).settings
        return settings.weight_decay, settings.clip_spikes

    assert guards() == (0, None) and guards(network={"layers": 2}) == guards(network={"latent": [9, 5]}) == (3e-5, 3)
    assert guards(network={"layers": 2}, settings={"weight_decay": 0.1}) == (0.1, 3)


def test_a_run_goes_on_at_its_last_rate_unless_a_recipe_starts_again():
    earlier = Earlier({"k": 5, "optimizer": "adam"}, lr=1e-4)
    plans = [plan_run(Request(recipe, epochs=1), Facts(), earlier) for recipe in (None, "released")]
    assert [(plan.stages[0].lr, plan.settings.optimizer, plan.settings.k) for plan in plans] == [
        (1e-4, "adam", 5),
        (1e-3, "released_adam", 5),
    ]


def test_a_pruned_checkpoint_goes_on_at_its_last_rate(command):
    np.save("rows.npy", table())
    command("train", "--data", "rows.npy", "--epochs", 2, "--lr", 1e-4, "--hidden", 8)
    command("prune", "run", "--data", "rows.npy", "--threshold", 0, "--samples", 2)
    run = iwae.fit(iwae.load("pruned.safetensors"), iwae.load_dataset("rows.npy"), epochs=1)
    assert [row["lr"] for row in run.history] == [1e-4] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, data: model.sample(7, condition=torch.zeros(3, 5)), "takes no condition"),
        (lambda model, data: model.sample(7, condition={"c0": 5.0}), "takes no condition"),
        (lambda model, data: model.log_weights(data.test, condition=torch.zeros(24, 5)), "takes no condition"),
        (lambda model, data: iwae.fit(model, data, epochs=1, workers=2), "are for a Dataset"),
        (lambda model, data: iwae.fit(model, data, epochs=1, compile=True, backend="fused"), "no effect on the fused"),
        (lambda model, data: iwae.fit(model, data, schedule=[(1, 0.1)], lr=0.2), "brings its own epochs and rates"),
        (
            lambda model, data: iwae.load_dataset(table(), test=table(), test_fraction=0.3),
            "test_fraction has no effect",
        ),
    ],
)
def test_an_argument_that_can_have_no_effect_is_refused(call, message):
    data = iwae.load_dataset(table())
    with pytest.raises(iwae.IwaeError, match=message):
        call(iwae.mlp(data, hidden=[4]), data)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --budget 5s --preset paper", "--preset has no effect"),
        ("sweep -S k=1,2 --minutes 5", "needs --slurm"),
        ("sweep -S k=1,2 --slurm --sbatch cpus-per-task=8", "Use --threads"),
        ("legacy --exp vae_to_iwae --k 5", "fixed by the paper"),
    ],
)
def test_a_flag_that_can_have_no_effect_is_refused(command, line, message):
    assert message in command(*line.split(), fails=True)
