import numpy as np
import pytest
import torch
from scipy import stats

import iwae
from iwae.data.schema import Schema
from iwae.models.likelihoods import LIKELIHOODS
from tests.helpers import small_mlp, table

GRIDS = {"bernoulli": range(2), "discretised": range(256), "negative_binomial": range(3000), "categorical": range(4)}


def make_likelihood(name, features):
    likelihood = LIKELIHOODS[name]()
    likelihood.size_for(Schema(features=features))
    return likelihood


def outputs_for(name, seed):
    shape = (1, 1, 1, 4) if name == "categorical" else (1, 1, 1)
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator).double() for _ in LIKELIHOODS[name].heads]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", GRIDS)
def test_probabilities_sum_to_one_and_match_the_draws(name, seed):
    likelihood, outputs, x = (
        make_likelihood(name, 1),
        outputs_for(name, seed),
        torch.tensor(GRIDS[name]).double()[:, None],
    )
    p = likelihood.log_prob([output.expand(len(x), *output.shape[1:]) for output in outputs], x).exp()[:, 0]
    assert float(p.sum()) == pytest.approx(1, abs=1e-9)
    draws = likelihood.draw(
        [output.expand(20_000, *output.shape[1:]) for output in outputs], np.random.default_rng(seed)
    )
    assert (
        draws.long().flatten().bincount(minlength=len(x)).cumsum(0) / 20_000 - p.cumsum(0)
    ).abs().max() < 2 / 20_000**0.5


def test_gaussian_density_is_in_the_datas_units():
    train = torch.tensor([[1000.0], [3000.0]])
    likelihood = make_likelihood("gaussian", 1)
    likelihood.adapt(iwae.load_dataset(train, likelihood="gaussian", validation_fraction=0, test_fraction=0).train)
    ours = likelihood.log_prob([torch.full((2, 1, 1), 0.5), torch.zeros(2, 1, 1)], train)
    np.testing.assert_allclose(ours[:, 0], stats.norm(2500, 1010).logpdf([1000, 3000]), rtol=1e-6)


def test_changing_units_moves_the_nll_by_the_jacobian():
    means = []
    for factor in (1, 1024):
        data = iwae.load_dataset(table() * factor)
        means.append(iwae.log_likelihood(iwae.fit(small_mlp(data), data, epochs=2).model, data.test, 20).mean)
    assert means[0] - means[1] == pytest.approx(5 * np.log(1024), abs=1e-3)


@pytest.mark.parametrize("name", ["gaussian", *GRIDS])
def test_a_missing_cell_is_left_out(name):
    likelihood = make_likelihood(name, 1)
    outputs = [torch.cat([output, output + 1], dim=2).requires_grad_() for output in outputs_for(name, 0)]
    both = likelihood.log_prob(outputs, torch.tensor([[1.0, torch.nan]]).double())
    assert both.equal(likelihood.log_prob([output[:, :, :1] for output in outputs], torch.tensor([[1.0]]).double()))
    assert all(gradient[0, 0, 1].eq(0).all() for gradient in torch.autograd.grad(both.sum(), outputs))


def test_constant_and_huge_columns_stay_bounded():
    values = table(columns=3)
    values[:, 0], values[:, 1] = 7, values[:, 1] * 1e12
    data = iwae.load_dataset(values)
    model = iwae.fit(small_mlp(data), data, epochs=150, recipe="paper", lr=3e-3).model
    ceiling = float(-(0.01 * model.likelihood.scale * (2 * np.pi) ** 0.5).log().sum())
    assert ceiling - 15 < iwae.log_likelihood(model, data.test, 50).mean < ceiling


@pytest.mark.parametrize(
    ("name", "value"), [("bernoulli", 0.5), ("discretised", 256), ("negative_binomial", -1), ("gaussian", np.inf)]
)
def test_values_outside_the_support_are_refused(name, value):
    with pytest.raises(iwae.IwaeError, match="Example 2, column 'b'"):
        make_likelihood(name, 2).check(torch.tensor([[0, 1], [1, value]]).float(), ["a", "b"])
