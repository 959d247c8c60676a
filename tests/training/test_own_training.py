"""Objectives, optimisers and KL terms, and networks whose passes have side effects."""

import copy

import pytest
import torch
from torch import nn

import iwae
from iwae.models.baseline import independent_nll
from iwae.training.feeds import Loading, make_feed
from tests.helpers import resolve_settings, same_weights, saved_bytes, small_mlp, surrogate, table
from tests.models import own_parts as own
from tests.training.test_estimators import bound, flat, gradients, scalar_model, standard_errors_off
from tests.training.test_loop import StopAt


@pytest.fixture(scope="module")
def rows():
    return iwae.load_dataset(table(51))  # 41 training rows: the last batch has one


def with_layers(data, *layers):
    torch.manual_seed(0)
    encoder, decoder = own.Pair(5, 2), own.Decoder(5, 2, 2)
    encoder.body.insert(1, nn.Sequential(*layers))
    return iwae.custom(data, encoder, decoder)


@pytest.mark.parametrize(
    "build", [lambda data: with_layers(data, nn.Dropout(0.5)), own.TopDown], ids=["dropout", "shared"]
)
def test_dreg_has_the_mean_gradient_of_iwae(rows, build):
    torch.manual_seed(0)
    model, x = build(rows).double(), rows.train.observed()[:1].double()
    plain, dreg = (gradients(model, x, 40, 1000, k=3, objective=name) for name in ("iwae", "dreg"))
    assert standard_errors_off(dreg - plain, 0).max() < 4.5


@pytest.mark.parametrize("objective", ["dreg", "iwae"])
def test_a_kl_weight_is_unbiased_for_its_own_bound(objective):
    model, x = scalar_model(2)
    settings, generator = resolve_settings("released", k=2, objective=objective), torch.Generator().manual_seed(0)

    def difference():
        noise = torch.randn(2, 2000, 2, 1, generator=generator)
        ours = surrogate(model, x.expand(2000, -1), lambda layer, _: noise[layer], settings, kl_weight=0.3)[0]
        trace = model.infer(x.expand(2000, -1), lambda layer, _: noise[layer], 2)
        weighted = trace.log_likelihood + 0.3 * (sum(trace.log_p) - sum(trace.log_q))
        return flat(model, ours.mean()) - flat(model, bound(weighted[None]).mean())

    assert standard_errors_off(torch.stack([difference() for _ in range(40)]), 0).max() < 4.5


@pytest.mark.parametrize("objective", ["iwae", "dreg", "stl", "piwae"])
def test_batch_statistics_move_once_a_step_and_not_when_frozen(rows, objective):
    model = with_layers(rows, norm := nn.BatchNorm1d(12))
    assert (iwae.fit(model, rows, k=4, epochs=1, objective=objective).step, norm.num_batches_tracked) == (3, 2)
    before = copy.deepcopy(model.encoders.requires_grad_(False))
    iwae.fit(model, rows, k=4, epochs=1, objective=objective)
    assert same_weights(model.encoders, before)


@pytest.mark.parametrize("optimizer", ["released_adam", "adamw"])
def test_an_own_objective_trains_as_the_built_in_one_that_it_spells(rows, optimizer):
    ours, theirs = (
        iwae.fit(small_mlp(rows).double(), rows, k=3, epochs=2, objective=objective, optimizer=optimizer, kl_weight=2)
        for objective in ("vae", lambda trace: -trace.log_weights.mean())
    )
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


def test_kl_terms_change_training_and_never_a_reported_bound(rows):
    variants = [{}, {"kl_weight": 4.0}, {"kl_weight": lambda step: step / 9}, {"free_bits": 2.0}]
    runs = [
        iwae.fit(small_mlp(rows), rows, k=2, epochs=2, batch_size=41, recipe="paper", backend="reference", **v)
        for v in variants
    ]
    assert len({run.history[0]["train_nll"] for run in runs}) == 1
    assert len({run.history[1]["train_nll"] for run in runs}) == 4


def test_enough_free_bits_leave_only_the_reconstruction(rows):
    free, none = (
        iwae.fit(small_mlp(rows).double(), rows, epochs=2, optimizer="sgd", **options).model
        for options in ({"free_bits": 1e3}, {"kl_weight": 0})
    )
    torch.testing.assert_close(free.state_dict(), none.state_dict())


@pytest.mark.parametrize(
    ("optimizer", "plain"),
    [("adamw", lambda parameters: torch.optim.AdamW(parameters, 1e-3)), (own.two_rates, own.two_rates)],
)
def test_optimisers_and_clipping_match_a_plain_loop(rows, optimizer, plain):
    ours, theirs, settings = small_mlp(rows).double(), small_mlp(rows).double(), resolve_settings("released")
    iwae.fit(ours, rows, epochs=1, optimizer=optimizer, clip_norm=0.5)
    stepper = plain(list(theirs.parameters()))
    for batch in make_feed(rows.train, theirs, settings, Loading()).batches(0, 0, settings):
        stepper.zero_grad()
        (-theirs.log_weights(batch.x, 1, [batch.draws["noise0"]]).mean()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stepper.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=1e-8)


@pytest.mark.parametrize("kind", ["LBFGS", "Adafactor", "Rprop", "ASGD"])
def test_any_optimisers_state_resumes_exactly(rows, kind, tmp_path):
    def fit(**options):
        more = {"max_iter": 2} if kind == "LBFGS" else {}
        return iwae.fit(
            small_mlp(rows), rows, epochs=2, optimizer=lambda p: getattr(torch.optim, kind)(p, 0.01, **more), **options
        )

    with pytest.raises(ZeroDivisionError):
        fit(hooks=[StopAt(4)], folder=tmp_path / "broken")
    assert saved_bytes(fit(folder=tmp_path / "broken"), tmp_path) == saved_bytes(
        fit(folder=tmp_path / "whole"), tmp_path
    )


def test_a_spike_is_clipped_to_a_multiple_of_the_usual_norm(rows):
    def last_move(**options):
        before, steps = [], iter(range(99))
        hook = StopAt(5, lambda: before.append(model.like.detach().clone()))
        model, loss = small_mlp(rows), lambda trace: -trace.log_weights.mean() * (1e4 if next(steps) == 5 else 1)
        iwae.fit(model, rows, epochs=1, batch_size=7, objective=loss, optimizer="sgd", lr=1e-6, hooks=[hook], **options)
        return (model.like - before[0]).norm()

    assert last_move(clip_spikes=2) < last_move() / 300


@pytest.mark.parametrize("backend", ["fused", "reference"])
def test_averaged_weights_are_the_model_and_leave_the_steps_alone(digits, backend):
    plain, averaged = (iwae.fit(small_mlp(digits), digits, epochs=3, backend=backend, average=a) for a in (None, 0.99))
    for name, parameter in plain.model.named_parameters():
        assert averaged.optimizer_state[f"{name}/unaveraged"].equal(parameter)
    assert averaged.history[-1]["train_nll"] == plain.history[-1]["train_nll"]
    assert averaged.history[-1]["validation_nll"] != plain.history[-1]["validation_nll"]


def test_a_loaded_run_goes_on_with_its_own_settings_unless_told(digits, tmp_path):
    options = {"k": 6, "objective": "miwae", "groups": 3, "seed": 7, "recipe": "paper", "batch_size": 50, "lr": 3e-3}
    iwae.save(iwae.fit(small_mlp(digits), digits, epochs=1, **options), path := tmp_path / "run")
    whole = iwae.fit(small_mlp(digits), digits, epochs=2, **options)
    assert saved_bytes(iwae.fit(iwae.load(path), digits, epochs=1), tmp_path) == saved_bytes(whole, tmp_path)
    told = iwae.fit(iwae.load(path), digits, k=5, epochs=1, objective="dreg").settings
    assert (told["k"], told["objective"], told["groups"], told["seed"]) == (5, "dreg", None, 7)
    one_sample = iwae.fit(small_mlp(digits), digits, epochs=1, objective="vae")
    assert iwae.fit(one_sample, digits, k=3, epochs=1).settings["objective"] == "vae"


def test_a_checkpoint_never_supplies_a_function(rows, tmp_path):
    run = iwae.fit(small_mlp(rows), rows, epochs=1, objective="tests.models.own_parts:tempered")
    iwae.save(run, path := tmp_path / "run")
    with pytest.raises(iwae.IwaeError, match=r"own objective, tempered.*Pass objective= again"):
        iwae.fit(iwae.load(path), rows, epochs=1)
    run.settings["objective"] = "tests.models.own_parts:tempered"  # as in a file that someone has made up
    iwae.save(run, path)
    with pytest.raises(iwae.IwaeError, match="Pass objective= again"):
        iwae.fit(iwae.load(path), rows, epochs=1)


def subclassed(model, **methods):
    model.__class__ = type("Mine", (type(model),), methods)


@pytest.mark.parametrize(
    "alter",
    [
        lambda model: subclassed(model),
        lambda model: subclassed(model.likelihood),
        lambda model: setattr(model, "walk", model.walk),
        lambda model: setattr(model, "prior", torch.distributions.Laplace(0.0, 1.0)),
        lambda model: model.like.register_hook(torch.zeros_like),
        lambda model: model.register_parameter("extra", nn.Parameter(torch.zeros(1))),
    ],
)
def test_the_fused_back_end_takes_only_what_it_knows(digits, alter):
    alter(model := small_mlp(digits))
    with pytest.raises(iwae.IwaeError, match="fused back end cannot run"):
        iwae.fit(model, digits, epochs=1, backend="fused")


def test_an_override_that_nothing_would_call_is_refused(digits):
    subclassed(model := small_mlp(digits), log_prior=lambda self, latents: 0)
    with pytest.raises(iwae.IwaeError, match="overrides log_prior"):
        iwae.fit(model, digits, epochs=1)


def test_a_run_that_learned_nothing_says_so(rows, said):
    iwae.fit(small_mlp(rows), rows, epochs=1)
    assert any("no better than independent columns" in message for message in said)
    iwae.fit(small_mlp(rows), rows, epochs=150, kl_weight=500, optimizer="adam", lr=0.01, scheduler="cosine")
    assert "has collapsed" in said[-2]
    said.clear()
    data = iwae.load_dataset(table())
    iwae.fit(small_mlp(data), data, epochs=40, optimizer="adam", lr=0.01)
    assert not any("Train for longer" in message for message in said)


@pytest.mark.parametrize("form", ["grey", "two levels", "bits"])
def test_black_drawings_on_white_train_well(mnist, said, form):
    grey = 255 - mnist.train.values[:500].reshape(-1, 28, 28)
    data = iwae.load_dataset({"grey": grey, "two levels": (grey > 127).byte() * 255, "bits": grey > 127}[form])
    row = iwae.fit(model := iwae.mlp(data, latent=10, hidden=[64]), data, epochs=22).history[-1]
    assert (
        row["active_units_1"] >= 5 and row["validation_nll"] < independent_nll(model, data.train, data.validation) - 30
    )


class Levelled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(()))

    def forward(self, trace):
        return -trace.log_weights.mean() + (self.level - 1) ** 2


@pytest.mark.parametrize(
    "options", [{"optimizer": "adam"}, {"optimizer": "soap", "average": 0.9}, {"optimizer": torch.optim.AdamW}], ids=str
)
def test_an_objectives_own_parameters_are_trained_saved_and_resumed(digits, tmp_path, options):
    options |= {"lr": 0.02, "batch_size": 10}
    whole = iwae.fit(small_mlp(digits), digits, epochs=4, objective=(first := Levelled()), **options)
    assert 0.5 < first.level.item() < 1.5
    iwae.save(iwae.fit(small_mlp(digits), digits, epochs=2, objective=Levelled(), **options), tmp_path / "half")
    resumed = iwae.fit(iwae.load(tmp_path / "half"), digits, epochs=2, objective=(second := Levelled()), **options)
    assert second.level.equal(first.level) and resumed.model.like.equal(whole.model.like)


def test_a_very_short_run_with_averaged_weights_has_learned(digits):
    few = iwae.Data(digits.train[:20])
    assert not iwae.fit(small_mlp(few), few, epochs=3, average=0.99, optimizer="adam").model.like.equal(
        small_mlp(few).like
    )
