"""Every shipped architecture, and models as users write them, through everything that the library does."""

import copy

import numpy as np
import pytest
import torch
import zuko
from torch import distributions as D

import iwae
from iwae.cli import analysis
from iwae.evaluation.pruning import keep_units, pruning_obstacle
from iwae.evaluation.study import Study
from iwae.models.architectures import ARCHITECTURES, own_parts
from iwae.models.moments import top_scale_is_free
from iwae.models.trace import given, total
from iwae.report.page import draw_figures, render_page
from tests.helpers import OBJECTIVES, same_weights, saved_bytes
from tests.models import own_parts as own
from tests.training.test_loop import StopAt

SMALL = {"latent": 2, "hidden": [8]}
MODELS = {
    "mlp": lambda data: iwae.mlp(data, latent=[1, 1], hidden=[8]),
    "conv": lambda data: iwae.conv(data, latent=2),
    "resnet": lambda data: iwae.resnet(data, **SMALL),
    "ladder": lambda data: iwae.ladder(data, latent=[1, 1], hidden=4),
    "table": lambda data: ARCHITECTURES["table"].build(data, **SMALL),
    "mixture prior": lambda data: iwae.mlp(data, **SMALL, prior="mixture"),
    "vamp prior": lambda data: iwae.resnet(data, **SMALL, prior="vamp", posterior="flow"),
    "flows": lambda data: iwae.mlp(data, **SMALL, prior="flow", posterior="flow"),
    "own prior": lambda data: iwae.mlp(data, **SMALL, prior=own.MixturePrior(2)),
    "own likelihood": lambda data: iwae.mlp(iwae.Data(data.train, likelihood=own.Laplace), **SMALL),
    "heavy tails": lambda data: own.chain(own.HeavyTailed, own.BarePrior)(data, 2),
    "correlated": lambda data: own.chain(own.Correlated, lambda size: D.Laplace(0.0, 1.0))(data, 2),
    "positive": lambda data: own.chain(own.Positive, lambda size: D.Gamma(torch.full([size], 6.0), 5.0))(data, 2),
    "zuko": lambda data: own.chain(own.FlowEncoder, lambda size: zuko.flows.NICE(size, hidden_features=[8]))(data, 2),
    "top-down": own.TopDown,
}
EACH = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(scope="module")
def data():
    """Noisy bars in tiny images, so that the posteriors stay wide enough for a grid."""
    rng = np.random.default_rng(0)
    return iwae.load_dataset((rng.random((60, 2, 1)) + rng.normal(size=(60, 2, 2)) / 2 > 0.5).astype(np.uint8))


def build(name, data):
    torch.manual_seed(0)
    return MODELS[name](data)


@pytest.fixture(scope="module")
def trained(data):
    runs = {}

    def run(name):
        if name not in runs:
            runs[name] = iwae.fit(build(name, data), data, k=3, epochs=20, optimizer="adam", lr=4e-3)
        return runs[name]

    return run


def quadrature(model, x, positive):
    """log p(x), and the integrals of q and of p, by the trapezoid rule over both latent dimensions."""
    t = torch.linspace(-3.6, 3.6, 101).double()
    axis, widths = (t.exp(), t.exp()) if positive else (t.sinh(), t.cosh())
    log_area = torch.cartesian_prod(*[widths * (t[1] - t[0])] * 2).log().sum(1)
    latents = torch.cartesian_prod(axis, axis).expand(len(x), -1, 2).split([shape[0] for shape in model.shapes], 2)
    latents = [h.reshape(*h.shape[:2], *shape) for h, shape in zip(latents, model.shapes, strict=True)]
    with model.evaluating():
        trace = model.trace(x, given(latents), len(log_area))
    terms = total(trace.log_p) + trace.log_likelihood, total(trace.log_q), total(trace.log_p)
    return [(term + log_area).logsumexp(1) for term in terms]


def test_every_shipped_architecture_is_here(data):
    assert {build(name, data).architecture["kind"] for name in MODELS} == {"custom", *ARCHITECTURES}


@EACH
def test_the_weights_and_ais_agree_with_quadrature(name, data, trained):
    model, x = copy.deepcopy(trained(name).model).double(), data.test.observed()[:2].double()
    log_p, *log_masses = quadrature(model, x, name == "positive")
    torch.testing.assert_close(log_masses, [torch.zeros(2).double()] * 2, rtol=0, atol=0.01)
    for estimate in (iwae.log_likelihood(model, x, 5000), iwae.ais(model, x, steps=10, chains=300, leapfrog=2)):
        error = estimate.monte_carlo_variance.sqrt()
        assert ((estimate.per_example - log_p).abs() < 4 * error + 0.01).all() and error.max() < 0.1


@EACH
def test_samples_follow_the_density(name, data, trained):
    model = trained(name).model
    if name == "own likelihood":
        assert model.sample(2000, seed=0, mean=False).std(0).min() > 0.3
        return
    patterns = (torch.arange(16)[:, None] >> torch.arange(4)) % 2
    chances = iwae.log_likelihood(model, patterns, 300).per_example.exp()
    drawn = model.sample(4000, seed=0, mean=False)
    assert float(chances.sum()) == pytest.approx(1, abs=0.06)
    torch.testing.assert_close(drawn.mean(0).double(), chances @ patterns.double() / chances.sum(), rtol=0, atol=0.04)
    assert model.sample(5, seed=1).equal(model.sample(5, seed=1))


@EACH
def test_every_estimator_trains_it_differently(name, data):
    weights, few = set(), iwae.Data(data.train[:6])
    for objective in (*OBJECTIVES, own.tempered):
        run = iwae.fit(build(name, data), few, k=4, epochs=2, objective=objective, optimizer="sgd", lr=0.01)
        weights.add(torch.cat([p.detach().flatten() for p in run.model.parameters()]).numpy().tobytes())
    assert len(weights) == len(OBJECTIVES) + 1


@EACH
def test_it_resumes_exactly_and_loads(name, data, tmp_path):
    options = {"k": 2, "epochs": 2, "objective": "dreg", "optimizer": own.two_rates, "clip_norm": 1, "free_bits": 0.1}
    options |= {"kl_weight": [(0, 0.5), (4, 1)], "average": 0.9, "batch_size": 8}
    with pytest.raises(ZeroDivisionError):
        iwae.fit(build(name, data), data, hooks=[iwae.Save(path := tmp_path / "run"), StopAt(9)], **options)
    model = build(name, data)
    stopped = iwae.load(path, model if own_parts(model.architecture) else None)
    resumed, whole = iwae.fit(stopped, data, epochs=1, optimizer=own.two_rates), iwae.fit(model, data, **options)
    assert saved_bytes(resumed, tmp_path) == saved_bytes(whole, tmp_path)


@EACH
def test_bdmc_and_the_gap(name, data, trained):
    model = trained(name).model
    bounds = iwae.bdmc(model, 10, steps=8, chains=16, leapfrog=1)
    assert abs(bounds.gap) < 0.3
    gap = iwae.inference_gap(model, data.test, iwae.log_likelihood(model, data.test, 1000), steps=25)
    assert gap.approximation > -0.1 and gap.amortisation > -0.02


@EACH
def test_codes_activity_pruning_and_the_report(name, data, trained, tmp_path):
    run = trained(name)
    activity, top = iwae.unit_activity(run.model, data.train), len(run.model.units)
    layer = top if name in ("top-down", "ladder") else 1  # the one whose posterior reads x alone
    codes = run.model.encode(data.train, layer=layer).double()
    if layer < top or not top_scale_is_free(run.model):
        torch.testing.assert_close(activity[layer - 1], codes.var(0, correction=0).flatten(), rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(activity.means[layer - 1], codes.mean(0).flatten(), rtol=1e-3, atol=1e-5)
    findings = analysis.findings(Study(run, data.splits(), 30))
    assert f"{findings.estimates['test'].metrics()['nll']:.2f}" in render_page(findings, draw_figures(findings))
    assert (pruning_obstacle(run.model) is None) == (
        name not in {"own prior", "heavy tails", "correlated", "positive", "zuko"}
    )


@pytest.mark.parametrize("posterior", ["normal", "flow"])
@pytest.mark.parametrize("prior", ["normal", "mixture", "vamp", "flow"])
def test_a_pruned_model_is_still_a_density_and_loads(data, prior, posterior, tmp_path):
    model = iwae.resnet(data, latent=5, hidden=[8], prior=prior, posterior=posterior)
    iwae.fit(model, data, epochs=3, optimizer="adam", lr=3e-3)
    small = keep_units(model, [torch.tensor([1, 0, 0, 1, 0]).bool()], iwae.unit_activity(model, data.train).means)
    iwae.save(small, tmp_path / "small")
    loaded = iwae.load(tmp_path / "small").model
    assert same_weights(loaded, small) and loaded.count_parameters() < model.count_parameters()
    log_p, *log_masses = quadrature(loaded.double(), x := data.test.observed()[:2].double(), False)
    torch.testing.assert_close(log_masses, [torch.zeros(2).double()] * 2, rtol=0, atol=0.01)
    torch.testing.assert_close(iwae.log_likelihood(loaded, x, 3000).per_example, log_p, rtol=0, atol=0.05)


def test_a_flow_without_an_inverse_says_what_it_cannot_do_before_any_work(data, tmp_path):
    model = own.chain(own.OneWay)(data, 2)
    with pytest.raises(iwae.IwaeError, match=r"has no inverse.*DReG"):
        iwae.fit(model, data, k=3, epochs=1, objective="dreg", folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(iwae.IwaeError, match=r"AIS.*has no inverse"):
        iwae.ais(model, data.test)
    before = iwae.log_likelihood(model, data.train, 50).mean
    assert (
        iwae.log_likelihood(iwae.fit(model, data, k=3, epochs=9, optimizer="adam").model, data.train, 50).mean > before
    )
