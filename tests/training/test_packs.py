"""Runs that train as one batched model end as they would alone."""

import pytest
import torch
from torch import nn

import iwae
from iwae.training import loop
from iwae.training.loop import Training, train_together
from iwae.training.resuming import Resume
from iwae.training.schedule import Schedule, Stage
from iwae.training.settings import Settings
from tests.helpers import Counting, own_networks, saved_bytes, small_mlp, table
from tests.models import own_parts


def training(data, network=small_mlp, seed=0, lr=1e-3, epochs=2, dtype=torch.float64, **settings):
    run = iwae.Run(network(data, seed=seed).to(dtype))
    return Training(run, data, Schedule([Stage(epochs, lr)], Settings(seed=seed, **settings).effective()), "reference")


def two_layers(data, seed):
    return small_mlp(data, 2, seed)


def resnet(data, seed, **options):
    return iwae.resnet(data, latent=3, hidden=[8], seed=seed, **options)


def ladder(data, seed):
    return iwae.ladder(data, seed, latent=[1, 2], hidden=4, prior="flow")


@pytest.fixture
def pack_sizes(monkeypatch):
    sizes, make = [], loop.make_backend
    monkeypatch.setattr(
        loop, "make_backend", lambda name, runs, *rest: sizes.append(len(runs)) or make(name, runs, *rest)
    )
    return sizes


def assert_same_runs(ours, theirs):
    assert (ours.position, ours.settings) == (theirs.position, theirs.settings)
    assert ours.history == [pytest.approx(row, rel=1e-9) for row in theirs.history]
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict(), rtol=1e-6, atol=1e-8)
    torch.testing.assert_close(ours.optimizer_state, theirs.optimizer_state, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("common", "cells"),
    [
        ({}, [{}, {"seed": 1}, {"seed": 2, "lr": 3e-3, "shuffle": True}]),
        ({"k": 4}, [{"objective": "vae"}, {"objective": "iwae"}, {"objective": "renyi", "alpha": 0.2, "seed": 1}]),
        ({"k": 4, "network": two_layers, "objective": "dreg", "resample": 2}, [{}, {"seed": 1}]),
        ({"k": 4, "objective": "piwae", "optimizer": "adam"}, [{"groups": 2}, {"groups": 4, "clip_norm": 1.0}]),
        (
            {"network": resnet, "average": 0.9, "warmup_steps": 5, "hide_cells": 0.3},
            [{}, {"seed": 1, "weight_decay": 0.1}],
        ),
        ({"network": lambda data, seed: resnet(data, seed, prior="mixture"), "free_bits": 0.1}, [{}, {"seed": 1}]),
        ({"network": lambda data, seed: resnet(data, seed, prior="vamp", posterior="flow"), "k": 2}, [{}, {"seed": 1}]),
        ({"network": ladder, "optimizer": "adam", "objective": "stl", "batch_size": 100}, [{}, {"seed": 1}]),
        (
            {"network": lambda data, seed: resnet(data, seed, conditional=True), "augment": "shift", "shuffle": True},
            [{}, {"seed": 1}],
        ),
        ({"network": own_networks, "objective": own_parts.tempered, "k": 2}, [{}, {"seed": 1}]),
    ],
)
def test_a_pack_gives_the_runs_that_its_members_give_alone(digits, pack_sizes, common, cells):
    pack = [training(digits, **common, **cell) for cell in cells]
    train_together(pack)
    assert pack_sizes == [len(cells)]
    for member, cell in zip(pack, cells, strict=True):
        assert_same_runs(member.run, training(digits, **common, **cell).train([]))


def test_a_table_with_gaps_is_packed(pack_sizes):
    values = table()
    values[::7, 2] = float("nan")
    data = iwae.load_dataset(values)
    pack = [training(data, seed=seed, k=2) for seed in (0, 1)]
    train_together(pack)
    assert pack_sizes == [2]
    assert_same_runs(pack[1].run, training(data, seed=1, k=2).train([]))


@pytest.mark.parametrize(
    ("common", "second"),
    [
        ({}, {"k": 2}),
        ({}, {"network": two_layers}),
        ({}, {"optimizer": "adam"}),
        ({"k": 2}, {"objective": "dreg"}),
        ({"network": lambda data, seed: own_networks(data, seed, nn.Dropout(0.1))}, {"seed": 1}),
        ({"network": lambda data, seed: own_networks(data, seed, nn.BatchNorm1d(5))}, {"seed": 1}),
        ({"network": lambda data, seed: own_networks(data, seed, Counting())}, {"seed": 1}),
    ],
)
def test_runs_that_would_mix_train_apart(digits, pack_sizes, common, second):
    few = iwae.Data(digits.train[:20])
    train_together([training(few, epochs=1, **common), training(few, epochs=1, **common | second)])
    assert pack_sizes == [1, 1]


class StopAt(iwae.Hook):
    def __init__(self, step):
        self.every = step

    def after_batches(self, run):
        raise KeyboardInterrupt


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_stopped_pack_resumes_to_the_same_bytes(digits, tmp_path, dtype):
    def pack(name, hooks):
        members = [training(digits, seed=seed, k=2, dtype=dtype) for seed in (0, 1)]
        for seed, member in enumerate(members):
            member.attach(hooks, Resume(tmp_path / f"{name}{seed}"))
        train_together(members)
        return [saved_bytes(member.run, tmp_path) for member in members]

    with pytest.raises(KeyboardInterrupt):
        pack("stopped", [StopAt(15)])
    assert iwae.load(tmp_path / "stopped1").step == 15
    assert pack("stopped", []) == pack("whole", [])


def test_runs_that_were_saved_at_different_steps_meet_again(digits, pack_sizes):
    pack = [training(digits, seed=seed, epochs=3) for seed in (0, 1)]
    for member, step in zip(pack, (4, 13), strict=True):
        with pytest.raises(KeyboardInterrupt):
            member.train([StopAt(step)])
        member.attach([])
    train_together(pack)
    assert pack_sizes[-1] == 2
    for seed, member in enumerate(pack):
        assert_same_runs(member.run, training(digits, seed=seed, epochs=3).train([]))
