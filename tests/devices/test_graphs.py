"""Replayed steps equal steps that are taken one by one."""

import numpy as np
import pytest
import torch

import iwae
from iwae.base.errors import DivergedError
from iwae.training import graphs, reference
from iwae.training.loop import Training, train_together
from iwae.training.schedule import Schedule, Stage
from iwae.training.settings import Settings
from tests.devices.pretend import DEVICE, PretendDevice
from tests.devices.pretend_graphs import pretend_graphs
from tests.helpers import Counting, own_networks, small_mlp
from tests.models import own_parts


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    monkeypatch.setattr(reference, "FEWEST_STEPS_TO_CAPTURE", 1)
    if request.param == "real":
        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")
        yield torch.device("cuda")
        return
    with PretendDevice() as pretended:
        pretend_graphs(pretended, monkeypatch)
        yield DEVICE


@pytest.fixture
def replays(device, monkeypatch):
    made, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: made.append(replay(graph)))
    return made


def trained(device, network=small_mlp, seeds=(0,), likelihood="bernoulli", rates=(1e-3,), **settings):
    """On 26 steps an epoch, the last of them short."""
    pixels = np.random.default_rng(0).integers(0, 256, (51, 4, 4), np.uint8)
    data = iwae.load_dataset(pixels, likelihood=likelihood, validation_fraction=0, test_fraction=0)
    stages = [Stage(1, lr) for lr in rates]
    courses = [Schedule(stages, Settings(batch_size=2, seed=seed, **settings).effective()) for seed in seeds]
    pack = [Training(iwae.Run(network(data, seed=c.settings.seed)), data, c, device=device) for c in courses]
    train_together(pack)
    return [member.run for member in pack]


def assert_same_runs(first, second):
    for ours, theirs in zip(first, second, strict=True):
        assert ours.history == [pytest.approx(row, rel=1e-5) for row in theirs.history]
        for a, b in zip(ours.model.parameters(), theirs.model.parameters(), strict=True):
            torch.testing.assert_close(a.cpu(), b.cpu())


@pytest.mark.parametrize(
    "settings",
    [
        {"k": 3, "resample": 2, "rates": (1e-3, 3e-4)},
        {"seeds": (0, 1), "optimizer": "adam", "clip_spikes": 2, "likelihood": "gaussian"},
        {"k": 2, "objective": "dreg", "average": 0.9, "warmup_steps": 3, "kl_weight": [[0, 0.5], [5, 1]]},
        {"network": own_networks, "objective": own_parts.tempered, "optimizer": own_parts.two_rates, "k": 2},
        {"network": lambda data, seed: own_networks(data, seed, torch.nn.LayerNorm(5)), "optimizer": "sgd"},
        pytest.param(
            {
                "network": lambda data, seed: iwae.ladder(data, latent=[1, 2], hidden=4, prior="flow"),
                "optimizer": "soap",
                "likelihood": "logistic_mixture",
            },
            marks=pytest.mark.slow,
        ),
    ],
)
def test_replayed_steps_equal_single_ones(device, replays, settings):
    single = trained(device, compile=False, **settings)
    assert not replays
    assert_same_runs(trained(device, **settings), single)
    assert replays


@pytest.mark.parametrize("middle", [Counting, torch.nn.Dropout])
def test_a_step_that_counts_or_draws_is_never_captured(device, replays, middle):
    trained(device, lambda data, seed: own_networks(data, seed, middle()))
    assert not replays


def test_a_hook_of_pytorchs_is_called_in_every_step(device, replays):
    calls = []

    def watched(data, seed):
        model = small_mlp(data)
        model.decoders[0].register_forward_hook(lambda module, *_: calls.append(module.training))
        return model

    trained(device, watched)
    assert (sum(calls), replays) == (26, [])


def test_a_replay_reports_the_step_that_diverged(device, said):
    steps = []
    for captured in (False, None):
        with pytest.raises(DivergedError) as error:
            trained(device, rates=[1e3], compile=captured)
        steps.append(error.value.step)
    assert 1 < steps[0] == steps[1]
    assert not any("could not capture" in message for message in said)


def test_work_that_cannot_be_captured_is_still_done_once(monkeypatch, said):
    with PretendDevice() as pretended:
        pretend_graphs(pretended, monkeypatch)
        total = torch.zeros(1, device=DEVICE)
        add = graphs.Replayed(lambda inputs: [total.add_(inputs["x"].item()).clone()])
        assert [add({"x": torch.full([1], value, device=DEVICE)})[0].item() for value in (1.0, 2.0, 4.0)] == [1, 3, 7]
    assert sum("could not capture" in message for message in said) == 1
