from dataclasses import replace

import pytest
import torch
from scipy import stats
from torch import nn

import iwae
from iwae.base.errors import NotPrunable
from iwae.evaluation.pruning import keep_units
from iwae.evaluation.units_curve import nll_by_units_kept
from iwae.report.exports import write_codes
from networks.example import Decoder, Encoder
from tests.helpers import ROOT, linear_gaussian, same_weights


@pytest.fixture(scope="module")
def activity(trained, mnist):
    return iwae.unit_activity(trained.model, mnist.train[:1500])


def test_activity_is_the_variance_of_the_posterior_mean(trained, mnist, activity):
    codes = trained.model.encode(mnist.train[:1500]).double()
    torch.testing.assert_close(activity[0], codes.var(0, correction=0))
    torch.testing.assert_close(activity.means[0], codes.mean(0))


class Scaled(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        return self.scale * x * torch.tensor([3.0, 1.0, 0.05]), torch.full_like(x, self.scale).log()


@pytest.mark.parametrize("prior", ["mixture", "flow"])
@pytest.mark.parametrize("scale", [0.01, 1.0, 30.0])
def test_activity_under_a_learned_prior_is_a_share_at_any_scale(prior, scale, tmp_path):
    x = torch.randn(4000, 3, generator=torch.Generator().manual_seed(0)).sign().clamp(min=0)
    data = iwae.load_dataset(x, validation_fraction=0, test_fraction=0)
    model = iwae.custom(data, Scaled(scale), nn.Linear(3, 3), prior=prior)
    signal = torch.tensor([3.0, 1.0, 0.05]).double().square() / 4
    torch.testing.assert_close(iwae.unit_activity(model, data.train)[0], signal / (signal + 1), rtol=0.08, atol=0)
    write_codes(tmp_path / "codes.csv", {"": data.train}, model, active_only=True)
    assert (tmp_path / "codes.csv").read_text().splitlines()[0] == "row,h1_1,h1_2"


def test_pruning_keeps_what_the_shipped_ladder_uses_under_its_shrunken_flow_prior(mnist):
    model = iwae.load(ROOT / "models/best_mnist.safetensors").model
    activity = iwae.unit_activity(model, mnist.train[:500])
    assert activity.active() == [1, 1, 1, 12]
    whole, small = (iwae.log_likelihood(one, mnist.validation[:100], 5) for one in (model, iwae.prune(model, activity)))
    assert abs(iwae.compare(whole, small).nll_change) < 0.3


def test_pruning_shrinks_the_model_and_hardly_moves_the_paired_nll(trained, mnist, activity, tmp_path):
    small = iwae.prune(trained.model, activity)
    assert [len(units) for units in small.units] == activity.active() != [14, 6]
    assert small.count_parameters() < trained.model.count_parameters()
    before, after = (iwae.log_likelihood(model, mnist.test[:300], 200) for model in (trained.model, small))
    change = iwae.compare(before, after)
    assert abs(change.nll_change) < 0.06 and change.stderr < before.stderr / 50
    iwae.save(small, tmp_path / "small.safetensors")
    loaded = iwae.load(tmp_path / "small.safetensors").model
    assert same_weights(loaded, small) and loaded.units == small.units


@pytest.mark.parametrize(
    "build",
    [
        lambda data: iwae.mlp(data, latent=6),
        lambda data: iwae.conv(data, latent=6),
        lambda data: iwae.custom(data, Encoder(784, 6), Decoder(784, 6, 1)),
    ],
)
def test_a_removed_unit_is_held_at_its_mean(digits, build, tmp_path):
    model, keep, mean = build(digits), torch.tensor([1, 0, 1, 1, 0, 0]).bool(), torch.arange(6.0)
    small, h = keep_units(model, [keep], [mean]), torch.randn(3, 6)
    torch.testing.assert_close(small.decoders[0](h[:, keep])[0], model.decoders[0](torch.where(keep, h, mean))[0])
    torch.testing.assert_close(small.encode(digits.test), model.encode(digits.test)[:, keep])
    iwae.save(small, tmp_path / "small.safetensors")
    assert iwae.load(tmp_path / "small.safetensors", model).model.units == [[0, 2, 3]]


def test_a_whole_layer_is_refused_with_its_activities(trained, activity):
    with pytest.raises(iwae.IwaeError, match=f"every unit of layer 1, whose activities are: {activity[0].max():.3g}, "):
        iwae.prune(trained.model, activity, threshold=1e6)


def test_a_collapsed_layer_does_not_stop_the_pipeline_but_a_wrong_threshold_does(digits):
    model = iwae.mlp(digits, latent=3)
    for parameter in model.encoders.parameters():
        nn.init.zeros_(parameter)
    collapsed = iwae.unit_activity(model, digits.train)
    with pytest.raises(NotPrunable, match="every unit"):
        iwae.prune(model, collapsed)
    with pytest.raises(iwae.IwaeError, match="every unit") as refusal:
        iwae.prune(model, collapsed, threshold=99)
    assert not isinstance(refusal.value, NotPrunable)


class Skipping(nn.Linear):
    def forward(self, h):
        return super().forward(h) + h.sum(1, keepdim=True)


@pytest.mark.parametrize(
    ("decoder", "reason"),
    [(nn.Sequential(nn.Tanh(), nn.Linear(6, 784)), "straight to a linear"), (Skipping(6, 784), "outside its linear")],
)
def test_other_networks_say_why_not(digits, decoder, reason):
    model = iwae.custom(digits, Encoder(784, 6), decoder)
    with pytest.raises(iwae.IwaeError, match=f"cannot be pruned.*{reason}"):
        keep_units(model, [torch.arange(6) < 3], [torch.ones(6)])


def test_the_units_curve_is_flat_and_then_rises(trained, mnist, activity):
    curve = nll_by_units_kept(trained.model, activity, mnist.test[:100], 100, 0, "auto")
    assert curve[20]["nll_change"] == 0
    assert abs(curve[sum(activity.active())]["nll_change"]) < 0.1 < 5 < curve[min(curve)]["nll_change"]


def test_the_comparison_is_a_paired_t_interval():
    (first, x, _), second = linear_gaussian(), linear_gaussian(error=0.9)[0]
    a, b = (iwae.log_likelihood(model, x, 2) for model in (first, second))
    ours, interval = iwae.compare(a, b, 0.9), stats.ttest_rel(a.per_example, b.per_example).confidence_interval(0.9)
    assert (ours.low, ours.high) == pytest.approx(tuple(interval))


def test_the_comparison_refuses_other_data(trained, mnist):
    def score(x, seed=0):
        return iwae.log_likelihood(trained.model, x, 2, seed=seed)

    others = {
        "different data": score(mnist.test[5:10]),
        "drawn differently": score(mnist.test[:5], 1),
        "binarisation 'dynamic'": score(mnist.test.values[:5] > 127),
    }
    for reason, other in others.items():
        with pytest.raises(iwae.IwaeError, match=reason):
            iwae.compare(score(mnist.test[:5]), other)


def test_linear_probe(trained, mnist):
    train, test = mnist.train[:2000], mnist.test[:500]
    scores = iwae.linear_probe(trained.model, iwae.Data(train, test=test), top_k=3)
    assert scores["majority_accuracy"] < 0.15 and 0.7 < scores["accuracy"] < scores["top_k_accuracy"] < 1
    ones = iwae.Data(replace(train, labels=train.labels == 1), test=replace(test, labels=test.labels == 1))
    assert iwae.linear_probe(trained.model, ones)["accuracy"] > 0.95
    assert iwae.linear_probe(trained.model, ones, threshold=0)["accuracy"] == (test.labels == 1).mean()
    with pytest.raises(iwae.IwaeError, match="label_column"):
        iwae.linear_probe(trained.model, iwae.Data(replace(train, labels=None), test=test))
