"""Each estimator's mean gradient against the exact gradient of its objective, found by quadrature."""

import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal

import iwae
from iwae.models.likelihoods import Gaussian
from iwae.objectives import coefficients, resample
from tests.helpers import OBJECTIVES, linear_gaussian, resolve_settings, small_mlp, surrogate


def scalar_model(layers, error=0.6):
    model, x, _ = linear_gaussian(layers, error, latent=1, features=2)
    return model, x[:1]


def exact_gradient(model, x, objective):
    """Of E[objective(log w)] for two samples. Written without the library's densities."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(60))
    layers = len(model.units)
    if layers == 2:
        nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(24))
    grid = torch.cartesian_prod(*[nodes] * layers).reshape(-1, layers)
    mass = torch.cartesian_prod(*[weights / weights.sum()] * layers).reshape(-1, layers).prod(1)
    log_w, below = 0, x.expand(len(grid), -1)
    for layer in range(layers):
        mean, log_sigma = model.encoders[layer](below)
        h = mean + log_sigma.exp() * grid[:, layer, None]
        back, back_log_sigma = model.decoders[layer](h)
        log_w = log_w + Normal(back, back_log_sigma.exp() + Gaussian.MIN_SIGMA * (layer == 0)).log_prob(below).sum(1)
        log_w, below = log_w - Normal(mean, log_sigma.exp()).log_prob(h).sum(1), h
    log_w = log_w + Normal(0, 1).log_prob(below).sum(1)
    pairs = torch.stack(torch.broadcast_tensors(log_w[:, None], log_w[None]), dim=2)
    return flat(model, (objective(pairs) * mass[:, None] * mass[None]).sum())


def flat(model, value):
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(value, list(model.parameters()))])


def gradients(model, x, repeats=60, examples=2000, **options):
    settings, generator = resolve_settings("released", **options), torch.Generator().manual_seed(0)

    def noise(layer, units):
        return torch.randn(examples, settings.k, len(units), generator=generator)

    def once():
        offsets = torch.rand(examples, 1, generator=generator) if settings.resample else None
        return flat(model, surrogate(model, x.expand(examples, -1), noise, settings, None, offsets)[0].mean())

    return torch.stack([once() for _ in range(repeats)])


def standard_errors_off(draws, exact):
    return (draws.mean(0) - exact).abs() / (draws.std(0) / len(draws) ** 0.5 + 1e-9)


def encoder_size(model):
    return sum(parameter.numel() for parameter in model.encoders.parameters())


def elbo(log_w):
    return log_w.mean(2)


def bound(log_w):
    return log_w.logsumexp(2) - math.log(2)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(
    ("options", "for_encoder", "for_decoder"),
    [
        ({"objective": "vae", "k": 2}, elbo, elbo),
        ({"objective": "iwae", "k": 2}, bound, bound),
        ({"objective": "dreg", "k": 2}, bound, bound),
        ({"objective": "stl", "k": 1}, elbo, elbo),
        ({"objective": "miwae", "k": 6, "groups": 3}, bound, bound),
        ({"objective": "piwae", "k": 2, "groups": 2}, elbo, bound),
        ({"objective": "ciwae", "k": 2, "beta": 0.3}, *[lambda w: 0.3 * elbo(w) + 0.7 * bound(w)] * 2),
        ({"objective": "renyi", "k": 2, "alpha": 0.4}, *[lambda w: bound(0.6 * w) / 0.6] * 2),
        ({"objective": "iwae", "k": 2, "resample": 1}, bound, bound),
        ({"objective": "dreg", "k": 2, "resample": 1}, bound, bound),
        ({"objective": "piwae", "k": 2, "groups": 2, "resample": 1}, elbo, bound),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else "",
)
def test_unbiased(layers, options, for_encoder, for_decoder):
    model, x = scalar_model(layers)
    size = encoder_size(model)
    exact = torch.cat([exact_gradient(model, x, for_encoder)[:size], exact_gradient(model, x, for_decoder)[size:]])
    assert standard_errors_off(gradients(model, x, **options), exact).max() < 4.5


def test_stl_is_biased_in_the_encoder_above_one_sample():
    model, x = scalar_model(1)
    off = standard_errors_off(gradients(model, x, objective="stl", k=2), exact_gradient(model, x, bound))
    assert off[: encoder_size(model)].max() > 20
    assert off[encoder_size(model) :].max() < 4.5


@pytest.mark.parametrize("layers", [1, 2])
def test_dregs_encoder_variance_vanishes_at_the_exact_posterior(layers):
    model, x = scalar_model(layers, error=0)
    dreg, plain = (
        gradients(model, x, 20, 1, objective=name, k=5)[:, : encoder_size(model)] for name in ("dreg", "iwae")
    )
    assert dreg.abs().max() < 1e-12
    assert plain.std(0).min() > 1e-2


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"objective": "miwae", "groups": 1}, "iwae"),
        ({"objective": "miwae", "groups": 6}, "vae"),
        ({"objective": "piwae", "groups": 1}, "iwae"),
        ({"objective": "ciwae", "beta": 0}, "iwae"),
        ({"objective": "ciwae", "beta": 1}, "vae"),
        ({"objective": "renyi", "alpha": 0}, "iwae"),
        ({"objective": "renyi", "alpha": 1}, "vae"),
    ],
)
def test_limiting_cases(options, limit):
    model, x = scalar_model(2)
    torch.testing.assert_close(
        gradients(model, x, 2, 5, k=6, **options), gradients(model, x, 2, 5, k=6, objective=limit)
    )


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_resampled_coefficients_average_to_the_full_ones(objective):
    settings = resolve_settings("released", k=12, objective=objective, resample=3)
    log_w = 2 * torch.randn(1, 12, generator=torch.Generator().manual_seed(1)).double().expand(20_000, -1)
    full, offsets = coefficients(log_w, settings), (torch.arange(20_000).double()[:, None] + 0.5) / 20_000
    drawn = resample(full, settings, offsets)
    assert (drawn.p > 0).sum(1).max() <= 3
    for part, whole in zip(drawn, full, strict=True):
        torch.testing.assert_close(part.mean(0), whole[0], rtol=0, atol=1e-4)


def test_each_objective_trains_differently_and_reports_the_true_bound(digits):
    data, weights, first_bounds = iwae.Data(digits.train[:20]), set(), set()
    for objective in OBJECTIVES:
        run = iwae.fit(small_mlp(digits, layers=3), data, k=8, epochs=2, objective=objective, recipe="paper")
        weights.add(torch.cat([p.detach().flatten() for p in run.model.parameters()]).numpy().tobytes())
        first_bounds.add(run.history[0]["train_nll"])
    assert (len(weights), len(first_bounds)) == (8, 1)
