import os
import signal

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

import iwae
from iwae.training.feeds import Loading, make_feed
from tests.helpers import resolve_settings, same_weights, saved_bytes, small_mlp, surrogate
from tests.training.recurrent import Sequences, recurrent_model


class StopAt(iwae.Hook):
    every = 1

    def __init__(self, step, action=lambda: 1 / 0):
        self.step, self.action = step, action

    def after_batches(self, run):
        if run.step == self.step:
            self.action()


@pytest.mark.parametrize(
    "options",
    [
        {"backend": "fused"},
        {"backend": "fused", "recipe": "paper", "scheduler": "cosine", "resample": 2, "weight_decay": 0.01},
        {"backend": "fused", "recipe": "fast", "batch_size": 20},
        {"backend": "reference"},
        {"backend": "reference", "optimizer": "soap"},
        {
            "backend": "reference",
            "recipe": "paper",
            "scheduler": {"name": "OneCycleLR", "max_lr": 0.01, "total_steps": 4},
        },
        {"optimizer": "sgd", "scheduler": "1-2", "weight_decay": 0.01},
        {
            "optimizer": "rmsprop",
            "momentum": 0.5,
            "scheduler": {"name": "ReduceLROnPlateau", "patience": 0, "threshold": 0.5},
        },
    ],
    ids=str,
)
def test_a_failed_hook_saves_and_the_resume_is_exact(digits, tmp_path, options):
    def fit(folder, *hooks):
        return iwae.fit(small_mlp(digits, 2), digits, k=3, epochs=4, folder=tmp_path / folder, hooks=hooks, **options)

    for step in (15, 33):  # inside an epoch, and at its last batch
        with pytest.raises(ZeroDivisionError):
            fit("broken", StopAt(step))
        assert iwae.load(tmp_path / "broken/last.safetensors").step == step
    assert saved_bytes(fit("broken"), tmp_path) == saved_bytes(fit("whole"), tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_then_stops(digits, tmp_path, number):
    default, error = (
        (signal.default_int_handler, KeyboardInterrupt) if number == signal.SIGINT else (signal.SIG_DFL, SystemExit)
    )
    previous = signal.signal(number, default)  # background jobs inherit "ignore"
    with pytest.raises(error):
        iwae.fit(
            small_mlp(digits),
            digits,
            epochs=2,
            folder=tmp_path,
            hooks=[StopAt(4, lambda: os.kill(os.getpid(), number))],
        )
    assert signal.signal(number, previous) is default
    assert iwae.load(tmp_path / "last.safetensors").step == 4


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_nan_stops_the_run_names_the_step_and_is_not_saved(digits, tmp_path, backend):
    model = small_mlp(digits)
    hooks = [iwae.Save(tmp_path / "good.safetensors", every=5), StopAt(7, lambda: model.like.data.fill_(torch.nan))]
    with pytest.raises(iwae.IwaeError, match="diverged at step 8"):
        iwae.fit(model, digits, epochs=1, hooks=hooks, backend=backend)
    assert iwae.load(tmp_path / "good.safetensors").step == 5


def test_stages_carry_the_optimiser_and_move_between_back_ends(digits, tmp_path):
    whole = iwae.fit(small_mlp(digits), digits, schedule=[(1, 1e-3), (2, 5e-4)], backend="fused")
    iwae.save(iwae.fit(small_mlp(digits), digits, epochs=1, backend="fused"), path := tmp_path / "s1.safetensors")
    same, other = (
        iwae.fit(iwae.load(path), digits, epochs=2, lr=5e-4, backend=name) for name in ("fused", "reference")
    )
    assert saved_bytes(same, tmp_path) == saved_bytes(whole, tmp_path)
    torch.testing.assert_close(other.model.state_dict(), whole.model.state_dict(), rtol=0, atol=1e-5)
    with pytest.raises(iwae.IwaeError, match="cannot go on with adam"):
        iwae.fit(iwae.load(path), digits, epochs=1, recipe="paper")


@pytest.mark.parametrize(
    ("options", "kind", "arguments"),
    [
        ({"recipe": "paper", "shuffle": False}, torch.optim.Adam, {"eps": 1e-4}),
        ({"optimizer": "adam"}, torch.optim.Adam, {}),
        ({"optimizer": "sgd"}, torch.optim.SGD, {"momentum": 0.9}),
        ({"optimizer": "rmsprop"}, torch.optim.RMSprop, {}),
    ],
)
def test_optimisers_match_a_plain_loop_and_leave_frozen_parameters(digits, options, kind, arguments):
    ours, theirs, settings = small_mlp(digits).double(), small_mlp(digits).double(), resolve_settings("released", k=2)
    for model in (ours, theirs):
        model.encoders[0].hidden[0].requires_grad_(False)
    iwae.fit(ours, digits, k=2, epochs=1, weight_decay=0.1, **options)
    optimizer = kind(theirs.parameters(), lr=1e-3, weight_decay=0.1, **arguments)
    for batch in make_feed(digits.train, theirs, settings, Loading()).batches(0, 0, settings):
        optimizer.zero_grad()
        (
            -surrogate(theirs, batch.x.double(), lambda layer, _, b=batch: b.draws[f"noise{layer}"], settings)[0].mean()
        ).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-9)
    assert ours.like.float().equal(small_mlp(digits).like)


@pytest.mark.parametrize(
    ("scheduler", "factors"),
    [
        (None, [1, 1, 1, 1]),
        ("1-3", [1, 0.5, 0.5, 0.25]),
        ({"name": "milestones", "milestones": [2], "gamma": 0.1}, [1, 1, 0.1, 0.1]),
        ("cosine", [1, 0.5 + 0.125**0.5, 0.5, 0.5 - 0.125**0.5]),
        ({"name": "cosine", "warmup": 2}, [1 / 3, 2 / 3, 1, 0.5]),
        ({"name": "ExponentialLR", "gamma": 0.5}, [1, 0.5, 0.25, 0.125]),
    ],
)
def test_rates(digits, scheduler, factors):
    run = iwae.fit(small_mlp(digits), iwae.Data(digits.train[:20]), epochs=4, lr=0.01, scheduler=scheduler)
    assert [row["lr"] / 0.01 for row in run.history] == pytest.approx(factors)


def test_state_is_carried_reset_and_resumed(tmp_path):
    data = iwae.Data(Sequences(), likelihood="categorical")
    model, states = recurrent_model(data), []
    model.context.register_forward_pre_hook(lambda module, given: states.extend(given[1:] * module.training))
    whole = iwae.fit(model, data, k=2, epochs=2, batch_size=8)
    assert [state is None for state in states] == [True, False, False, False] * 2
    with pytest.raises(ZeroDivisionError):
        iwae.fit(recurrent_model(data), data, k=2, epochs=2, batch_size=8, folder=tmp_path, hooks=[StopAt(6)])
    resumed = iwae.fit(recurrent_model(data), data, k=2, epochs=2, batch_size=8, folder=tmp_path)
    assert same_weights(resumed.model, whole.model)


def test_workers_do_not_change_random_augmentation():
    data = iwae.Data(Sequences(), likelihood="categorical")
    options = {"epochs": 2, "batch_size": 8, "shuffle": True, "drop_last": True}
    alone, helped = (iwae.fit(recurrent_model(data), data, workers=workers, **options) for workers in (0, 2))
    assert same_weights(alone.model, helped.model)
    assert alone.step == 6


class Stream(IterableDataset):
    def __iter__(self):
        return (Sequences()[index] for index in range(25))


@pytest.mark.parametrize("source", [lambda: DataLoader(Sequences(), 7, shuffle=True), lambda: DataLoader(Stream(), 7)])
def test_a_loader_resumes_exactly(tmp_path, source):
    def fit(**options):
        data = iwae.Data(source(), Sequences(), likelihood="categorical")
        return iwae.fit(recurrent_model(data), data, epochs=3, **options)

    with pytest.raises(ZeroDivisionError):
        fit(folder=tmp_path, hooks=[StopAt(6)])
    assert fit(folder=tmp_path).history == fit().history


def test_labels_in_a_dataset_are_ignored_and_conv_networks_learn(digits):
    before = iwae.log_likelihood(model := iwae.conv(digits, latent=8), digits.test, 5).mean
    iwae.fit(model, digits, epochs=15, recipe="paper")
    assert iwae.log_likelihood(model, digits.test, 5).mean > before + 10
    labelled = list(zip(digits.test.observed(), digits.test.labels, strict=True))
    from_loader, from_split = (
        iwae.log_likelihood(model, x, 5).per_example for x in (DataLoader(labelled, 7), digits.test)
    )
    np.testing.assert_allclose(from_loader, from_split, atol=1e-3)


def test_mismatched_networks_are_refused_before_training(digits):
    with pytest.raises(iwae.IwaeError, match=r"pair \(mean, log_sigma\)"):
        iwae.custom(digits, nn.Linear(784, 4), nn.Linear(4, 784))
