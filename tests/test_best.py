"""`recipe=best` and budgets."""

import numpy as np
import pytest

import iwae
from iwae.pipeline.plan import make_plans
from iwae.training import budget
from tests.cli.conftest import command  # noqa: F401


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
