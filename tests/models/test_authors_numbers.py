"""Against the authors' own program, in float64."""

import numpy as np
import pytest
import torch

import iwae
from iwae.data.batches import Batch
from iwae.data.schema import Schema
from iwae.models.architectures import assemble
from iwae.models.run import Run
from iwae.training.feeds import Feed
from iwae.training.optimizers.building import prepare_state
from iwae.training.reference import ReferenceBackend
from tests.helpers import FIXTURES, resolve_settings, surrogate


def their_name(ours):
    side, layer, kind, which, part = ours.split(".")
    linear = f"hidden{int(which) + 1}" if kind == "hidden" else which
    return f"{'q' if side == 'encoders' else 'p'}{int(layer) + 1}.{linear}.{part}"


class Reference(Feed):
    def __init__(self, name):
        self.arrays, self.layers = dict(np.load(FIXTURES / f"{name}.npz")), 1 if name == "one_layer" else 2

    def __getitem__(self, key):
        return torch.from_numpy(self.arrays[key]).double()

    def weights(self, prefix, model):
        return {name: self[f"{prefix}/{their_name(name)}"].t() for name in model.state_dict()}

    def model(self, prefix="initial"):
        layers = range(1, self.layers + 1)
        hidden = {s: [[len(self[f"initial/{s}{i}.hidden{j}.bias"]) for j in (1, 2)] for i in layers] for s in "qp"}
        latent = [self[f"noise{i}"].shape[-1] for i in layers]
        architecture = {"kind": "mlp", "latent": latent, "encoder_hidden": hidden["q"], "decoder_hidden": hidden["p"]}
        model = assemble(architecture, Schema(features=784, binarisation="fixed")).double()
        model.load_state_dict(self.weights(prefix, model))
        return model

    def batches(self, epoch, start, settings):
        for step in range(12):
            noise = {f"noise{layer}": self[f"noise{layer + 1}"][step] for layer in range(self.layers)}
            yield Batch(self["x"][step], np.arange(7), draws=noise)


@pytest.fixture(params=["one_layer", "two_layers"])
def reference(request):
    return Reference(request.param)


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)


def test_log_weights(reference):
    batch = next(reference.batches(0, 0, 5))
    assert_equal(reference.model().log_weights(batch.x, 5, list(batch.draws.values())), reference["log_weights"])
    assert_equal(
        reference.model("iwae/trained").log_weights(batch.x, 5, list(batch.draws.values())),
        reference["log_weights_trained"],
    )


@pytest.mark.parametrize("objective", ["vae", "iwae"])
def test_bound_and_every_gradient(reference, objective):
    model, batch = reference.model(), next(reference.batches(0, 0, 5))
    settings = resolve_settings("released", k=5, objective=objective)
    value, bound = surrogate(model, batch.x, lambda layer, _: batch.draws[f"noise{layer}"], settings)
    value.sum().backward()
    assert_equal(bound, reference["bound"])
    assert_equal(
        {name: p.grad for name, p in model.named_parameters()}, reference.weights(f"{objective}/gradient", model)
    )


@pytest.mark.parametrize("objective", ["vae", "iwae"])
def test_twelve_steps(reference, objective):
    run, settings = Run(reference.model()), resolve_settings("released", k=5, objective=objective)
    prepare_state(run, settings)
    ReferenceBackend([run], [reference], [settings]).advance([settings.hyperparameters(1e-3)], steps=12, seconds=1e9)
    assert run.step == 12
    assert_equal(dict(run.model.state_dict()), reference.weights(f"{objective}/trained", run.model))


def test_initial_weights(mnist):
    model = iwae.mlp(mnist, layers=2).requires_grad_(False)
    assert [len(units) for units in model.units] == [100, 50]
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            limit = (6 / sum(parameter.shape)) ** 0.5
            assert 0.99 * limit < parameter.abs().max() <= limit
        elif "logits" in name:
            mean_pixel = (mnist.train.values.float().mean(0) / 255).clamp(0.001, 0.999)
            torch.testing.assert_close(parameter.sigmoid(), mean_pixel)
        else:
            assert not parameter.any()
    assert not model.encoders[0].heads["mean"].weight.equal(model.encoders[0].heads["log_sigma"].weight)


@pytest.mark.slow
def test_learning_curve(mnist):
    """The authors' program reaches -L_50 = 98.9 with 21 active units after three stages."""
    model = iwae.mlp(mnist)
    iwae.fit(model, mnist, schedule=iwae.paper_schedule()[:3], backend="fused")
    assert -iwae.log_likelihood(model, mnist.test, samples=50).mean == pytest.approx(98.9, abs=0.6)
    assert iwae.unit_activity(model, mnist.train).active()[0] == pytest.approx(21, abs=2)
