"""`recipe=best` and budgets."""

from collections import Counter

import numpy as np
import pytest
import torch

import iwae
from iwae.base.streams import KeyedNoise
from iwae.models.architectures import build_model
from iwae.pipeline.plan import make_plans
from iwae.runs import budget
from iwae.runs.loading import facts_of
from iwae.runs.plan import Request, plan_run
from iwae.runs.recipes import Facts
from tests.helpers import ROOT, resolve_settings, small_mlp, surrogate
from tests.training.test_loop import StopAt


@pytest.mark.parametrize("shape", [(8, 8), (9, 13, 3), (64, 64, 3), (17, 30)], ids=str)
def test_it_trains_scores_samples_and_prunes_on_images_of_any_size(command, shape):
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
    assert {metrics[f"layer{layer}"] for layer in range(1, len(model.units) + 1)} == {1}
    assert iwae.load("pruned.safetensors").model.sample(2, mean=False).shape == (2, np.prod(shape))


@pytest.mark.parametrize("head", ["top.5", "groups.2.prior", "groups.2.posterior", "groups.0.posterior"])
def test_a_wild_scale_in_a_ladder_does_not_end_the_run(digits, head):
    model = iwae.ladder(digits, hidden=4, prior="flow")
    model.get_submodule(head).bias.data.chunk(2)[1].fill_(100.0)
    run = iwae.fit(model, iwae.Data(digits.train[:20]), epochs=2, recipe="best", precision="float32")
    assert np.isfinite([row["train_nll"] for row in run.history]).all()


def test_many_groups_do_not_multiply_a_wild_sample(digits):
    model = iwae.load(ROOT / "models/best_10m.safetensors").model
    generator = torch.Generator().manual_seed(0)
    noise = [100 * (len(shape) > 1) * torch.randn(2, 1, *shape, generator=generator) for shape in model.shapes]
    of_the_noise_itself = 0.5 * sum(part[0].square().sum() for part in noise)
    assert model.log_weights(digits.test[:2], noise=noise).abs().max() < of_the_noise_itself


def test_a_wild_scale_of_a_pixel_leaves_its_gradient_finite():
    data = iwae.load_dataset(np.random.default_rng(0).integers(0, 256, (10, 4, 4), np.uint8))
    model = iwae.mlp(data)
    model.decoders[0].heads["log_scale"].bias.data[0] = 100.0
    model.log_weights(data.train).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("shape", "binary", "budget", "maps"),
    [
        ((1, 28, 28), True, "10m", {(1, 7, 7): 8}),
        ((1, 28, 28), True, "1h", {(1, 7, 7): 10}),
        ((3, 32, 32), False, "3h", {(4, 16, 16): 7, (8, 8, 8): 7}),
        ((3, 100, 140), False, None, {(8, 25, 35): 3, (8, 13, 18): 3, (8, 7, 9): 2}),
        ((1, 5, 9), False, None, {(2, 3, 5): 8}),
    ],
)
def test_the_ladder_is_sized_from_the_images_and_the_budget(shape, binary, budget, maps):
    data = iwae.load_dataset(np.random.default_rng(0).integers(0, 2 if binary else 256, (5, *shape), np.uint8))
    model = build_model(data, **plan_run(Request("best", budget=budget), facts_of(data)).network)
    assert Counter(model.shapes[:-1]) == maps


def test_a_warm_up_frees_the_kl_of_a_weak_group_alone(digits):
    model, x = iwae.ladder(digits, latent=[[], [1, 1, 1], 2], hidden=4), digits.train[:8].observed()
    for group, mean in zip(model.groups, (0.5, 2.0, 2.0), strict=True):
        group.posterior.bias.data[0] = mean
    means = [group.posterior.bias for group in model.groups]

    def gradient(schedule):
        settings = resolve_settings("paper", kl_weight=schedule)
        value, _ = surrogate(model, x, KeyedNoise(0, np.arange(8), range(1)), settings, kl_weight=0.5)
        return torch.stack(torch.autograd.grad(value.mean(), means))[:, 0]

    freed = gradient([[0, 0.5], [9, 1]]) - gradient(0.5)
    assert freed[0] == pytest.approx(0.5 * 49 * 0.5, rel=0.3) and freed[1:].abs().max() < 0.1 * freed[0]


@pytest.mark.parametrize("first", [("--latent", "[2,2,2,16]", "--hidden", 4), ("--latent", "[[1],[2,2],3]")], ids=str)
def test_a_run_folder_keeps_its_ladder(command, first):
    np.save("images.npy", np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8))
    train = ("train", "--data", "images.npy", "--recipe", "best", "--json", "--epochs")
    before, after = command(*train, 1, *first, "--prior", "flow"), command(*train, 2)
    assert (after["epoch"], after["parameters"]) == (2, before["parameters"])


@pytest.mark.parametrize(("text", "seconds"), [("20m", 1200), ("1h30m", 5400), ("90 s", 90), ("1.5 Hours", 5400)])
def test_a_budget_is_read_as_people_write_it(text, seconds):
    assert plan_run(Request(budget=text), Facts()).budget == seconds


@pytest.mark.parametrize("text", [20, "0m", "soon", "1h30"])
def test_a_budget_needs_its_unit(text):
    with pytest.raises(iwae.IwaeError, match="with its unit"):
        plan_run(Request(budget=text), Facts())


def test_a_budget_is_timed_once_and_its_steps_are_planned(tmp_path, monkeypatch):
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    timings = iter([4.0, 4.0, 99.0])
    monkeypatch.setattr(budget, "seconds_an_epoch", lambda *_: next(timings))
    values = {"recipe": "best", "budget": "420s", "preset": "smoke"}
    first, again = make_plans(values), make_plans(values | {"prune": {"threshold": 1}})
    stages = [first[f"s{number}"] for number in range(1, 9)]
    assert (sum(stage["epochs"] for stage in stages), sum(stage["steps"] for stage in stages)) == (100, 400)
    assert again["s8"] == first["s8"]


@pytest.mark.parametrize(
    ("given", "built"),
    [
        ({}, ("ladder", [32], "flow")),
        ({"prior": "normal", "hidden": [24]}, ("ladder", [24], "normal")),
        ({"network": {"kind": "mlp"}}, ("mlp", [[200, 200]], "normal")),
    ],
)
def test_it_chooses_what_the_user_has_left_open(given, built):
    plan = make_plans({"recipe": "best", "preset": "smoke"} | given)["init"]
    assert (plan["kind"], plan["hidden"], plan.get("prior", "normal")) == built


@pytest.mark.parametrize(("recipe", "epochs", "rate"), [("fast", 920, 5e-3), ("fast", 100, 1e-2), ("best", 920, 8e-3)])
def test_a_long_budget_lowers_the_rates_of_the_fast_recipe(monkeypatch, tmp_path, recipe, epochs, rate):
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(budget, "seconds_an_epoch", lambda *_: 1.0)
    values = {"recipe": recipe, "budget": f"{epochs + 20}s", "preset": "smoke", "schedule": {"s3": {"lr": 0.1}}}
    plans = make_plans(values)
    assert (plans["s2"]["lr"], plans["s3"]["lr"]) == (pytest.approx(rate), 0.1)


@pytest.mark.parametrize(("options", "rate"), [({}, 1e-3), ({"lr": 0.004}, 0.004)], ids=str)
def test_fit_lowers_only_the_recipes_own_rates(monkeypatch, tmp_path, digits, options, rate):
    monkeypatch.setenv("IWAE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(budget, "seconds_an_epoch", lambda *_: 1.0)
    run = iwae.Run(small_mlp(digits))
    with pytest.raises(ZeroDivisionError):
        iwae.fit(run, digits, recipe="fast", budget="920s", hooks=[StopAt(1)], **options)
    assert run.lr == pytest.approx(rate)
