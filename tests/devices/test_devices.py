"""Another device gives the CPU's numbers. The pretended one always runs, and `make test-gpu` takes a real one."""

import copy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import iwae
from iwae.base import streams
from iwae.base.errors import DivergedError
from iwae.base.uint64 import placed
from iwae.cli import analysis
from iwae.evaluation.pruning import pruning_obstacle
from iwae.evaluation.study import Study
from iwae.report.page import draw_figures, render_page
from iwae.training import loop
from iwae.training.optimizers import building
from iwae.training.settings import OPTIMIZERS
from tests.devices.pretend import DEVICE, PretendDevice, WrongDevice
from tests.helpers import small_mlp
from tests.tables.conftest import orders, with_gaps
from tests.test_contract import MODELS, build, data  # noqa: F401

SAME_NOISE = [name for name in MODELS if name not in ("heavy tails", "correlated", "positive")]
SAMPLED_BY_THE_DEVICE = ("mixture prior", "vamp prior", "own prior")  # whose generator is not the CPU's


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "real":
        if (found := torch.accelerator.current_accelerator(check_available=True)) is None:
            pytest.skip("there is no GPU")
        yield found
        return
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with PretendDevice():
        yield DEVICE


def assert_trains_alike(model, data, device, **settings):  # noqa: F811
    there = copy.deepcopy(model).to(device)
    runs = [iwae.fit(one, data, epochs=2, backend="reference", **settings) for one in (model, there)]
    assert there.like.device.type == device.type
    assert runs[1].history[-1] == pytest.approx(runs[0].history[-1], rel=5e-3)
    return runs[1]


@pytest.mark.parametrize(
    "misuse", [lambda x: x + torch.ones(2), torch.Tensor.double, np.asarray, lambda x: torch.ones(2)[x > 0]]
)
def test_the_pretended_device_refuses_what_a_real_one_would(misuse):
    with PretendDevice(), pytest.raises(WrongDevice):
        misuse(torch.ones(2, device=DEVICE).exp())


@pytest.mark.slow
@pytest.mark.parametrize("name", SAME_NOISE)
def test_every_architecture_trains_and_is_analysed(name, data, device, tmp_path):  # noqa: F811
    run = assert_trains_alike(build(name, data), data, device, k=2, objective="dreg")
    model, home = run.model, copy.deepcopy(run.model).cpu()
    there, here = (iwae.log_likelihood(one, data.test, 30).mean for one in (model, home))
    assert there == pytest.approx(here, rel=1e-2)
    there, here = (iwae.ais(one, data.test[:2], steps=2) for one in (model, home))
    real = device is not DEVICE
    # At the kinks of a Laplace density, rounding can send a chain another way.
    slack = 4 * here.mc_stderr if real and name == "own likelihood" else 0
    assert there.mean == pytest.approx(here.mean, rel=1e-2, abs=slack)
    if real and name in SAMPLED_BY_THE_DEVICE:
        there, here = (one.sample(20_000, seed=0).cpu().mean(0) for one in (model, home))
    else:
        there, here = (one.sample(3, seed=0).cpu() for one in (model, home))
    torch.testing.assert_close(there, here, atol=1e-2, rtol=0)
    if pruning_obstacle(home) is None:
        small = iwae.prune(model, iwae.unit_activity(model, data.train), threshold=0)
        assert iwae.log_likelihood(small, data.test, 30).mean == pytest.approx(
            iwae.log_likelihood(home, data.test, 30).mean, rel=1e-2
        )
    iwae.save(run, tmp_path / "run.safetensors")
    again = iwae.load(tmp_path / "run.safetensors", build(name, data))
    again.model.to(device)
    assert iwae.fit(again, data, epochs=1).history[-1] == pytest.approx(
        iwae.fit(run, data, epochs=1).history[-1], rel=1e-4
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser(optimizer, data, device):  # noqa: F811
    settings = {"k": 4, "resample": 2, "average": 0.9, "clip_spikes": 3, "free_bits": 0.1}
    assert_trains_alike(small_mlp(data), data, device, optimizer=optimizer, lr=1e-4, **settings)


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop"])
def test_an_optimiser_can_update_all_tensors_at_once_as_it_does_on_cuda(optimizer, data, monkeypatch):  # noqa: F811
    def trained():
        return iwae.fit(small_mlp(data), data, epochs=2, optimizer=optimizer, lr=1e-4, backend="reference").history[-1]

    one_by_one = trained()
    monkeypatch.setitem(building.TORCH, optimizer, partial(building.TORCH[optimizer], foreach=True))
    assert trained() == pytest.approx(one_by_one)


@pytest.mark.parametrize("likelihood", ["gaussian", "discretised", "logistic_mixture", "negative_binomial"])
def test_every_likelihood(likelihood, device):
    pixels = iwae.load_dataset(
        np.random.default_rng(0).integers(0, 256, (60, 3, 2, 2), np.uint8), likelihood=likelihood
    )
    model = assert_trains_alike(small_mlp(pixels), pixels, device).model
    assert model.sample(5, mean=False).isfinite().all()


def test_the_diagnostics_and_the_report(trained, digits, device):
    run = iwae.Run(copy.deepcopy(trained.model).to(device), trained.position, trained.history, trained.settings)
    findings = analysis.findings(Study(run, digits.splits(), 30, 20, 0))
    nll = -iwae.log_likelihood(trained.model, digits.test.subset(20), 30).mean
    assert f"<b>{nll:.0f}"[:-1] in render_page(findings, draw_figures(findings))
    assert np.isfinite(iwae.bdmc(run.model, examples=2, steps=2).gap)
    assert np.isfinite(
        iwae.inference_gap(
            run.model, digits.test[:2], log_p=iwae.log_likelihood(run.model, digits.test[:2], 30), steps=2
        ).amortisation
    )


def test_the_table_jobs(device):
    frame = with_gaps(orders())[:80].drop(columns="note")
    table = iwae.TableModel(epochs=3, device=str(device)).fit(frame)
    assert not any(filled.isna().any().any() for filled in (table.transform(frame), *table.draws(frame, 1)))
    assert np.isfinite(table.score_samples(frame)).all()
    assert isinstance(table.sample(5), pd.DataFrame)


def test_a_device_draws_the_same_numbers(device):
    examples, units = np.array([0, 5, 2**31 + 7, 2**40]), np.array([3, 0, 999])
    for key in (0, 7, 2**63, 2**64 - 1, streams.stream(0, "test")):
        here, there = (streams.children(key, placed(examples, place)) for place in (torch.device("cpu"), device))
        assert torch.equal(streams.uniform(there, range(784)).cpu(), streams.uniform(here, range(784)))
        noise = streams.KeyedNoise(key, placed(examples, device), range(3, 500))(1, units)
        assert noise.device.type == device.type
        expected = streams.KeyedNoise(key, examples, range(3, 500))(1, units)
        torch.testing.assert_close(noise.cpu(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (small_mlp, {}),
        (small_mlp, {"resample": 2, "optimizer": "adam", "shuffle": True, "clip_spikes": 3, "hide_cells": 0.5}),
        (lambda few: iwae.ladder(few, hidden=4, prior="mixture"), {"objective": "dreg"}),
    ],
)
def test_a_step_never_waits_for_the_device(digits, network, settings, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_TICKS", 1000)
    few = iwae.Data(digits.train[:60])

    def waits(batch_size):
        model = network(few)
        with PretendDevice() as pretended:
            iwae.fit(model.to(DEVICE), few, k=3, epochs=1, batch_size=batch_size, **settings)
        return pretended.waits

    assert waits(5) == waits(30)


def test_data_that_a_device_cannot_hold_train_alike(digits):
    def trained(memory):
        with PretendDevice(memory) as pretended:
            run = iwae.fit(small_mlp(digits).to(DEVICE), digits, k=2, epochs=1)
        return run.history, pretended.waits

    (small, many_waits), (large, few_waits) = trained(digits.train.values.nbytes), trained(2**30)
    assert small == [pytest.approx(row) for row in large]
    assert many_waits > few_waits


def test_a_device_reports_the_step_that_diverged(digits, device):
    steps = []
    for place in ("cpu", device):
        with pytest.raises(DivergedError) as error:
            iwae.fit(small_mlp(digits).to(place), digits, epochs=1, optimizer="sgd", lr=1e6, backend="reference")
        steps.append(error.value.step)
    assert 1 < steps[0] == steps[1]
