import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal
from torch.utils.data import TensorDataset

import iwae
from iwae.models.likelihoods import Gaussian
from iwae.runs.recipes import RECIPES
from iwae.training import surrogate as surrogates

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests/fixtures"
OBJECTIVES = ("vae", "iwae", "dreg", "stl", "miwae", "ciwae", "piwae", "renyi")


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}, which is not part of the project")
    return path


def resolve_settings(recipe, **given):
    return RECIPES[recipe].resolve(**given)


def surrogate(model, x, noise, settings, *arguments, **options):
    """For each example: a value whose mean has the estimator's gradient, and the bound."""
    valve = surrogates.Valve()
    value, direct, bound = surrogates.surrogate(model, x, noise, settings, valve, *arguments, **options)
    if direct.requires_grad:
        value = value + valve.holding_latents(direct.mean(), list(model.parameters()))
    return value, bound


def small_mlp(data, layers=1, seed=0):
    return iwae.mlp(data, seed=seed, latent=[9, 5, 3][:layers], hidden=[[21, 17], [11], [7]][:layers])


class Halves(nn.Module):
    def forward(self, rows):
        return rows.chunk(2, 1)


class Counting(nn.Module):
    """It changes with the number of its calls, which only Python knows."""

    calls = 0

    def forward(self, rows):
        self.calls += 1
        return rows * (1 + (self.calls > 20))


def own_networks(data, seed=0, middle=None):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        features, middle = data.schema.features, middle or nn.Tanh()
        return iwae.custom(
            data, nn.Sequential(nn.Linear(features, 5), middle, nn.Linear(5, 4), Halves()), nn.Linear(2, features)
        )


def saved_bytes(run, folder):
    iwae.save(run, folder / "bytes.safetensors")
    return (folder / "bytes.safetensors").read_bytes()


def same_weights(first, second):
    return all(a.equal(b) for a, b in zip(first.state_dict().values(), second.state_dict().values(), strict=True))


def table(rows=240, columns=5, seed=0):
    """Correlated columns on very different scales."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, columns)) + 0.3 * rng.normal(size=(rows, columns))
    return (values * 10.0 ** np.arange(columns) + 5).astype(np.float32)


class Affine(nn.Module):
    """N(weight @ input + bias, sigma^2)"""

    def __init__(self, weight, log_sigma, bias=0.0):
        super().__init__()
        self.weight = nn.Parameter(weight.double())
        self.bias, self.log_sigma = (
            nn.Parameter(torch.zeros(len(weight)).double() + value) for value in (bias, log_sigma)
        )

    def forward(self, h):
        return h @ self.weight.T + self.bias, self.log_sigma.expand(len(h), -1)


def linear_gaussian(layers=1, error=0.0, latent=2, features=4, examples=11):
    """Returns (model, x, log p(x)). The encoder is the exact posterior when `error` is 0."""
    generator = torch.Generator().manual_seed(0)
    # Orthogonal columns keep the exact posterior diagonal.
    w = torch.linalg.qr(torch.randn(features, latent, generator=generator).double())[0] * torch.linspace(1, 2, latent)
    sigma, a, s, eye = 0.7, 0.8, 0.5, torch.eye(latent).double()
    prior_variance = 1.0 if layers == 1 else a**2 + s**2
    variance = 1 / (1 / prior_variance + w.square().sum(0) / sigma**2)
    encoders = [
        Affine(variance[:, None] * w.T / sigma**2, variance.log() / 2 + error / 2, bias=error * variance.sqrt())
    ]
    decoders = [Affine(w, math.log(sigma - Gaussian.MIN_SIGMA))]
    if layers == 2:
        encoders.append(Affine((1 - error) * a / prior_variance * eye, math.log(s**2 / prior_variance) / 2 + error / 2))
        decoders.append(Affine(a * eye, math.log(s)))
    x = 1.5 * torch.randn(examples, features, generator=generator).double()
    model = iwae.custom(iwae.Data(TensorDataset(x), likelihood="gaussian"), encoders, decoders)
    marginal = MultivariateNormal(
        torch.zeros(features).double(), prior_variance * w @ w.T + sigma**2 * torch.eye(features).double()
    )
    return model, x, marginal.log_prob(x)
