"""On a linear-Gaussian model, whose log p(x) is known."""

import numpy as np
import pytest
import torch
from scipy import stats

import iwae
from iwae.evaluation.weights import WeightSummary
from tests.helpers import linear_gaussian, small_mlp


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("samples", [1, 7, 300])
def test_the_exact_posterior_gives_log_p_at_every_k(layers, samples):
    model, x, log_p = linear_gaussian(layers)
    estimate = iwae.log_likelihood(model, x, samples)
    torch.testing.assert_close(estimate.per_example, log_p, rtol=0, atol=1e-6)
    torch.testing.assert_close(estimate.ess, torch.full_like(log_p, samples))
    assert estimate.warning() is None


@pytest.mark.parametrize("layers", [1, 2])
def test_the_bound_rises_with_k_towards_log_p(layers):
    model, x, log_p = linear_gaussian(layers, error=0.8, examples=400)
    estimate = iwae.log_likelihood(model, x, 5000)
    bounds = [estimate.by_samples[k] for k in (1, 5, 50, 5000)]
    assert bounds == sorted(bounds) and bounds[0] < log_p.mean() - 1
    assert abs(estimate.mean - log_p.mean()) < 4 * estimate.mc_stderr < 0.02
    assert estimate.by_samples[50] == pytest.approx(iwae.log_likelihood(model, x, 50).mean)


@pytest.mark.parametrize("error", [0.8, 5.0])  # the second gives one sample all the weight
def test_the_two_errors(error):
    model, x, _ = linear_gaussian(error=error)
    estimates = [iwae.log_likelihood(model, x, 400, seed=seed) for seed in range(150)]
    reported = np.mean([estimate.mc_stderr**2 for estimate in estimates]) ** 0.5
    assert np.std([estimate.mean for estimate in estimates]) == pytest.approx(reported, rel=0.3)
    assert estimates[0].stderr == pytest.approx(stats.sem(estimates[0].per_example))


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize(("batch_size", "chunk_size"), [(1, 101), (7, 13), (30, 1), (11, 1000)])
def test_batch_and_chunk_size_do_not_matter(digits, backend, batch_size, chunk_size):
    model = small_mlp(digits, 2) if backend == "fused" else small_mlp(digits, 2).double()
    whole = iwae.log_likelihood(model, digits.test, 101, backend=backend)
    parts = iwae.log_likelihood(model, digits.test, 101, backend=backend, batch_size=batch_size, chunk_size=chunk_size)
    for column in ("per_example", "ess", "pareto_k", "monte_carlo_variance"):
        torch.testing.assert_close(getattr(parts, column), getattr(whole, column), rtol=1e-6, atol=1e-6)
    assert parts.data == whole.data


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.7, 1.2])
def test_pareto_k_finds_a_known_tail(shape):
    summary = WeightSummary(100, 20_000)
    for chunk in torch.from_numpy(stats.genpareto(shape).rvs((100, 20_000), random_state=0)).log().split(3000, dim=1):
        summary.add(chunk)
    assert float(summary.pareto_k().mean()) == pytest.approx(shape, abs=0.05)


def test_heavy_tails_get_a_warning(said):
    model, x, _ = linear_gaussian(error=-2.5)
    iwae.log_likelihood(model, x, 1000)
    assert "heavy-tailed" in said[-1]


@pytest.mark.parametrize("layers", [1, 2])
def test_ais_finds_a_known_normaliser_where_importance_sampling_fails(layers):
    model, x, log_p = linear_gaussian(layers, error=-2.0, examples=20)
    annealed = iwae.ais(model, x, steps=150, chains=32, leapfrog=5)
    assert abs(annealed.mean - log_p.mean()) < 4 * annealed.mc_stderr < 0.25
    assert iwae.log_likelihood(model, x, 32).mean < log_p.mean() - 0.5


def test_ais_is_unbiased_even_with_three_steps():
    model, x, log_p = linear_gaussian(error=0.6, examples=4)
    annealed = iwae.ais(model, x, steps=3, chains=20_000, leapfrog=3)
    assert ((annealed.per_example - log_p).abs() < 4 * annealed.monte_carlo_variance.sqrt()).all()


@pytest.mark.parametrize("layers", [1, 2])
def test_bdmc_brackets_the_truth_and_tightens(layers):
    exact = iwae.bdmc(linear_gaussian(layers)[0], 80, steps=1, chains=1, leapfrog=1)  # the same simulated examples
    assert exact.gap == pytest.approx(0, abs=1e-6)
    model = linear_gaussian(layers, error=1.0)[0]
    loose, tight = (iwae.bdmc(model, 80, steps=n, chains=chains, leapfrog=4) for n, chains in ((2, 1), (60, 16)))
    assert loose.lower.mean < exact.lower.mean < loose.upper.mean
    assert abs(tight.gap) < loose.gap / 5
    assert tight.lower.mean == pytest.approx(exact.lower.mean, abs=0.15)


def test_the_gap_is_all_amortisation_when_the_posterior_is_diagonal():
    model, x, _ = linear_gaussian(error=0.8)
    gap = iwae.inference_gap(model, x, iwae.log_likelihood(model, x, 20_000), steps=300)
    divergence = 2 * 0.5 * (np.exp(0.8) + 0.8**2 - 1 - 0.8)  # KL(q, posterior) over two units
    assert (gap.amortisation, gap.approximation) == pytest.approx((divergence, 0), abs=0.04)


def test_the_approximation_gap_of_a_correlated_posterior():
    model, x, _ = linear_gaussian(error=0.8)
    weight = model.decoders[0].weight.data
    weight[:, 1] += weight[:, 0]
    precision = torch.eye(2) + weight.T @ weight / 0.7**2
    gap = iwae.inference_gap(model, x, iwae.ais(model, x, steps=100, chains=200, leapfrog=4), steps=400)
    assert gap.approximation == pytest.approx(float(precision.diag().log().sum() - precision.logdet()) / 2, abs=0.04)


@pytest.mark.parametrize(("samples", "limit"), [(100, 0.5), (1000, 2 / 3), (5000, 0.7)])
def test_the_limit_of_k_hat_follows_the_samples(samples, limit):
    model, x, _ = linear_gaussian(error=-1.0, examples=200)
    estimate = iwae.log_likelihood(model, x, samples)
    assert 0 < estimate.unreliable_share == pytest.approx(float((estimate.pareto_k > limit).double().mean()))


class Undeclared(torch.distributions.Distribution):
    """Another distribution's draws and density, without its support."""

    arg_constraints, has_rsample = {}, True

    def __init__(self, inner, onto=lambda h: h):
        self.inner, self.onto = inner, onto
        super().__init__(inner.batch_shape[:1], (2,))

    def rsample(self, shape=()):
        return self.onto(self.inner.rsample(shape))

    def log_prob(self, h):
        return self.inner.log_prob(h).reshape(*h.shape[:-1], -1).sum(-1)


@pytest.mark.parametrize(
    ("posterior", "applies"),
    [
        (lambda a: Undeclared(torch.distributions.Laplace(a, 0.5)), True),
        (lambda a: Undeclared(torch.distributions.Cauchy(a, 0.5)), True),
        (
            lambda a: Undeclared(
                torch.distributions.Normal(a, 0.3), lambda h: torch.nn.functional.normalize(h, dim=-1)
            ),
            False,
        ),
        (lambda a: Undeclared(torch.distributions.Dirichlet(2 + a.exp(), validate_args=False)), False),
        (lambda a: Undeclared(torch.distributions.Uniform(a, a + 1, validate_args=False)), False),
    ],
    ids=["laplace", "cauchy", "circle", "simplex", "box"],
)
def test_ais_refuses_a_latent_that_it_would_leave(digits, posterior, applies):
    class Encoder(torch.nn.Linear):
        def forward(self, x):
            return posterior(super().forward(x))

    model, arguments = iwae.custom(digits, Encoder(784, 2), torch.nn.Linear(2, 784)), {"steps": 2, "chains": 2}
    if applies:
        assert iwae.ais(model, digits.test, **arguments).per_example.isfinite().all()
    else:
        with pytest.raises(iwae.IwaeError, match="lies on a surface"):
            iwae.ais(model, digits.test, **arguments)
