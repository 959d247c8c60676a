"""Decoding, reconstructing, temperature and inpainting, for every built-in network."""

import itertools

import numpy as np
import pytest
import torch

import iwae
from iwae.models.trace import given
from tests.helpers import ROOT

BUILDERS = {
    "mlp": lambda data: iwae.mlp(data, latent=[5, 3], hidden=[16]),
    "conv": lambda data: iwae.conv(data, latent=3, prior="mixture"),
    "resnet": lambda data: iwae.resnet(data, latent=3, hidden=[8], prior="flow", posterior="flow"),
    "ladder": lambda data: iwae.ladder(data, latent=[1, 1, 3], hidden=4, prior="vamp"),
}


@pytest.fixture(params=BUILDERS)
def model(request, digits):
    return BUILDERS[request.param](digits)


def test_decoding_the_codes_reconstructs(model, digits):
    codes, rebuilt = model.encode(digits.test, layer="all"), model.reconstruct(digits.test)
    torch.testing.assert_close(model.decode(codes), rebuilt)
    assert model.decode(codes[-1].numpy(), layer=len(codes)).shape == rebuilt.shape == (30, 784)
    if model.is_chain:
        torch.testing.assert_close(model.decode(model.encode(digits.test)), rebuilt)
    else:
        with pytest.raises(iwae.IwaeError, match='layer="all"'):
            model.decode(codes[0])
    with pytest.raises(iwae.IwaeError, match=r"should be \[examples, 3\]"):
        model.decode(torch.zeros(2, 9), layer=len(codes))


def test_temperature_scales_the_latents(model, monkeypatch):
    if hasattr(model.prior, "logits"):  # one component, whose spread is then the prior's
        model.prior.logits.data[1:] = -100
    latents, generate = [], model.generate
    monkeypatch.setattr(model, "generate", lambda *own: latents.append(trace := generate(*own)) or trace)
    for temperature in (1, 0.5):
        model.sample(1200, seed=0, temperature=temperature)
    warm, cool = (trace.latents[-1 if model.is_chain else 0].std(0) for trace in latents)
    assert (cool / warm).mean() == pytest.approx(0.5, abs=0.05)
    with pytest.raises(iwae.IwaeError, match="from 0 up"):
        model.sample(temperature=-1)


def test_inpainting_changes_only_the_masked_pixels(model, digits):
    x, mask = digits.test[:3].observed(), torch.rand(3, 28, 28, generator=torch.Generator().manual_seed(0)) < 0.5
    drawn, hidden = model.inpaint(x, mask, seed=1), mask.flatten(1)
    assert torch.equal(drawn[~hidden], x[~hidden]) and set(drawn[hidden].tolist()) == {0, 1}
    assert torch.equal(drawn, model.inpaint(x.where(~hidden, 1), mask, seed=1))  # it does not look at them
    with pytest.raises(iwae.IwaeError, match=r"should be \[1, 28, 28\]"):
        model.inpaint(x, mask[:2])


def test_inpainting_draws_from_the_exact_conditional():
    bits = torch.tensor(list(itertools.product([0.0, 1.0], repeat=4)))
    data = iwae.Data(iwae.load_dataset(bits[[0] * 8 + [15] * 8 + list(range(16))].repeat(20, 1).numpy()).train)
    model = iwae.fit(iwae.mlp(data, latent=1, hidden=[8]), data, k=5, epochs=15, recipe="paper", lr=0.02).model
    grid = torch.linspace(-7, 7, 2001).expand(16, -1).unsqueeze(2)
    with torch.no_grad():
        trace = model.trace(bits, given([grid]), 2001)
    exact = (trace.log_p[0] + trace.log_likelihood).logsumexp(1)[12:].softmax(0)  # the first two bits are on
    drawn = model.inpaint(torch.ones(2000, 4), [False, False, True, True], seed=0)
    found = (2 * drawn[:, 2] + drawn[:, 3]).long().bincount() / 2000
    assert exact[3] > 0.5 and ((found - exact).abs() < 4 * (exact * (1 - exact) / 2000).sqrt()).all()


def test_the_command_takes_a_temperature(command):
    command("sample", path := ROOT / "models/l1_vae_k1.safetensors", "-n", 400, "--temperature", 0, "--out", "cold.npy")
    central = iwae.load(path).model.decode(torch.zeros(1, 50))[0]
    assert np.abs(np.load("cold.npy").mean(0) - central.numpy()).max() < 0.11  # four standard errors
