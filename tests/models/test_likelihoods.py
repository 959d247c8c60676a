import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import iwae
from iwae.data.schema import Schema
from iwae.models.likelihood_registry import LIKELIHOODS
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


@pytest.mark.parametrize("seed", range(3))
def test_a_tables_cells_sum_to_one_and_match_the_draws_and_the_mean(seed):
    rng = np.random.default_rng(seed)
    spiky = np.where(rng.random(300) < 0.6, 0, rng.integers(1, 60, 300))
    data = iwae.load_dataset(
        pd.DataFrame({"kind": rng.choice(list("abc"), 300), "gain": spiky, "size": rng.normal(size=300).round(1)})
    )
    likelihood = iwae.mlp(data).double().likelihood
    outputs = 0.3 * torch.randn(1, 1, *likelihood.widths, generator=torch.Generator().manual_seed(seed)).double()
    grid = torch.arange(-3000, 3000).double()
    x = torch.stack([(grid % 4), grid, grid / 10], 1)
    p = likelihood.cell_log_prob([outputs.expand(len(x), 1, -1)], x[:, None]).exp()[:, 0]
    assert [float(p[:4, 0].sum()), *p[:, 1:].sum(0).tolist()] == pytest.approx([1, 1, 1], abs=2e-3)
    draws = likelihood.draw([outputs.expand(20_000, 1, -1)], rng)[:, 0]
    for column, value in ((0, 1), (1, 0), (1, 20), (2, 0.5)):
        chance = p[:4, 0][:2].sum() if column == 0 else p[x[:, column] <= value + 0.01, column].sum()
        assert float((draws[:, column] <= value + 0.01).double().mean()) == pytest.approx(float(chance), abs=0.015)
    assert ((likelihood.mean([outputs])[0, 0] - draws.mean(0)).abs() < 0.05 * draws.std(0))[1:].all()


def test_the_mixture_of_logistics_sums_to_one_over_a_pixels_channels_and_matches_the_draws():
    likelihood = LIKELIHOODS["logistic_mixture"]()
    likelihood.size_for(Schema(features=2, image_shape=(2, 1, 1)))
    outputs = torch.randn(3, 1, 1, 6, generator=torch.Generator().manual_seed(0)).double()
    x = torch.cartesian_prod(*[torch.arange(256).double()] * 2)
    p = likelihood.log_prob(outputs.expand(3, len(x), 1, 6), x).exp()[:, 0]
    draws = likelihood.draw(outputs.expand(3, 50_000, 1, 6), np.random.default_rng(0))[:, 0]
    assert float(p.sum()) == pytest.approx(1, abs=1e-9)
    assert float(p @ x.prod(1)) == pytest.approx(
        float(draws.prod(1).mean()), abs=4 * float(draws.prod(1).std()) / 50_000**0.5
    )
