"""`recipe=best` and budgets."""

import numpy as np
import pytest

import iwae
from iwae.pipeline.plan import make_plans
from iwae.training import budget
from tests.cli.conftest import command  # noqa: F401
from tests.helpers import small_mlp
from tests.training.test_loop import StopAt


@pytest.mark.parametrize("shape", [(8, 8), (9, 13, 3), (64, 64, 3), (17, 30)], ids=str)
def test_it_trains_scores_samples_and_prunes_on_images_of_any_size(command, shape):  # noqa: F811
    np.save("images.npy", np.random.default_rng(0).integers(0, 256, (12, *shape), np.uint8))
    command(
        "train",
        "--data",
        "images.npy",
        "--recipe",
        "best",
        "--epochs",
        2,
        "--prior",
        "vamp",
        "--posterior",
        "flow",
        "--hidden",
        8,
    )
    model = iwae.load("run/last.safetensors").model
    assert (model.architecture["kind"], model.likelihood.name) == ("ladder", "logistic_mixture")
    metrics = command("prune", "run", "--data", "images.npy", "--samples", 2, "--threshold", 9, "--json")
    assert metrics["bits_per_dim"] == pytest.approx(metrics["nll"] / np.prod(shape) / np.log(2), abs=1e-3)
    assert [metrics[f"layer{layer}"] for layer in (1, 2, 3, 4)] == [1] * 4
    assert iwae.load("pruned.safetensors").model.sample(2, mean=False).shape == (2, np.prod(shape))


@pytest.mark.parametrize(("text", "seconds"), [("20m", 1200), ("1h30m", 5400), ("90 s", 90), ("1.5 Hours", 5400)])
def test_a_budget_is_read_as_people_write_it(text, seconds):
    assert budget.seconds_in(text) == seconds


@pytest.mark.parametrize("text", [20, "0m", "soon", "1h30"])
def test_a_budget_needs_its_unit(text):
    with pytest.raises(iwae.IwaeError, match="with its unit"):
        budget.seconds_in(text)


def test_a_budget_is_timed_once_and_its_steps_are_planned(tmp_path, monkeypatch):
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    timings = iter([4.0, 99.0])
    monkeypatch.setattr(budget, "seconds_an_epoch", lambda *_: next(timings))
    values = {"recipe": "best", "budget": "432s", "preset": "smoke"}
    first, again = make_plans(values), make_plans(values | {"prune": {"threshold": 1}})
    stages = [first[f"s{number}"] for number in range(1, 9)]
    assert (sum(stage["epochs"] for stage in stages), sum(stage["steps"] for stage in stages)) == (100, 400)
    assert again["s8"] == first["s8"] and first["init"]["kind"] == "ladder"
    assert make_plans(values | {"budget": None, "network": {"kind": "mlp"}})["init"]["kind"] == "mlp"


@pytest.mark.parametrize(("recipe", "epochs", "rate"), [("fast", 920, 5e-3), ("fast", 100, 1e-2), ("best", 920, 8e-3)])
def test_a_long_budget_lowers_the_rates_of_the_fast_recipe(monkeypatch, recipe, epochs, rate):
    monkeypatch.setattr(budget, "_pace", lambda *_: 1.0)
    values = {"recipe": recipe, "budget": f"{epochs + 32}s", "preset": "smoke", "schedule": {"s3": {"lr": 0.1}}}
    plans = make_plans(values)
    assert (plans["s2"]["lr"], plans["s3"]["lr"]) == (pytest.approx(rate), 0.1)


@pytest.mark.parametrize(("options", "rate"), [({}, 1e-3), ({"lr": 0.004}, 0.004)], ids=str)
def test_fit_lowers_only_the_recipes_own_rates(monkeypatch, digits, options, rate):
    monkeypatch.setattr(budget, "_pace", lambda *_: 1.0)
    run = iwae.Run(small_mlp(digits))
    with pytest.raises(ZeroDivisionError):
        iwae.fit(run, digits, recipe="fast", budget="920s", hooks=[StopAt(1)], **options)
    assert run.lr == pytest.approx(rate)
