"""The kernels against the reference back end in float64, on the same random streams.

Tolerances: a log weight is a float32 sum of about 800 terms of total size 200 or so, which gives errors near 1e-4. They
pass through a softmax into the coefficients, so a gradient is good to about 1e-4 of its tensor's largest entry.
"""

import copy
import math

import numpy as np
import pytest
import torch

import iwae
from iwae.base import streams
from iwae.kernels.common.build import supported_instruction_sets
from iwae.kernels.evaluate.binding import Evaluator
from iwae.kernels.train.binding import EpochKeys, Trainer
from iwae.kernels.train.pacing import Pacer
from iwae.models.run import Run
from iwae.training.optimizers.building import prepare_state
from tests.helpers import OBJECTIVES, resolve_settings, same_weights, saved_bytes, small_mlp, table


@pytest.fixture(params=supported_instruction_sets())
def instructions(request, monkeypatch):
    monkeypatch.setenv("IWAE_INSTRUCTIONS", request.param)


def with_gaps(values):
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    return values


def both_back_ends(model, data, **options):
    exact = iwae.fit(copy.deepcopy(model).double(), data, backend="reference", **options)
    return iwae.fit(copy.deepcopy(model), data, backend="fused", **options), exact


def assert_gradients_match(model, split, **options):
    """After one step, Adam's first moment is a multiple of the gradient."""
    fused, exact = both_back_ends(model, iwae.Data(split), epochs=1, batch_size=len(split), **options)
    assert fused.history[0]["train_nll"] == pytest.approx(exact.history[0]["train_nll"], rel=2e-6, abs=2e-4)
    for name, expected in exact.optimizer_state.items():
        tolerance = 4e-4 if name.endswith("_sq") else 2e-4  # squaring doubles a relative error
        assert (fused.optimizer_state[name] - expected).abs().max() <= tolerance * expected.abs().max(), name


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("samples", [1, 13, 1003])
def test_log_weights(instructions, digits, layers, samples):
    model, x = small_mlp(digits, layers), digits.test[:7].observed()
    noise = streams.KeyedNoise(5, np.arange(7) * 3, range(4, 4 + samples))
    given = [noise(layer, units) for layer, units in enumerate(model.units)]
    exact = copy.deepcopy(model).double().log_weights(x, samples, given)
    torch.testing.assert_close(Evaluator(model).log_weights(x, noise).double(), exact, rtol=2e-6, atol=2e-4)


def test_log_weights_of_a_pruned_model(instructions, trained, mnist):
    activity = iwae.unit_activity(trained.model, mnist.train[:500])
    small = iwae.prune(trained.model, activity, float(activity[1].median()))
    fused, exact = (iwae.log_likelihood(small, mnist.test[:9], 60, backend=name) for name in ("fused", "reference"))
    torch.testing.assert_close(fused.per_example, exact.per_example, rtol=0, atol=2e-4)


@pytest.mark.parametrize("resample", [None, 3])
@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_gradients_of_every_objective(instructions, digits, objective, layers, resample):
    assert_gradients_match(small_mlp(digits, layers), digits.train[:7], k=6, objective=objective, resample=resample)


@pytest.mark.parametrize("seed", range(16))
def test_gradients_over_random_shapes(instructions, seed):
    rng = np.random.default_rng(seed)
    examples, k = [(1, 1), (19, 1), (3, 50), (21, 25), (301, 1), (270, 2)][seed % 6]
    values = rng.normal(size=(examples + 2, rng.choice([1, 7, 33, 300, 1100])))
    likelihood = ["gaussian", "bernoulli"][seed // 3 % 2]
    values = with_gaps(values if likelihood == "gaussian" else 1 / (1 + np.exp(-values)))
    data = iwae.load_dataset(values, likelihood=likelihood, validation_fraction=0, test_fraction=0)
    latent = rng.choice([1, 3, 8, 17, 40], rng.integers(1, 4)).tolist()
    hidden = [rng.choice([1, 5, 16, 39, 290], rng.integers(0, 3)).tolist() for _ in latent]
    model = iwae.mlp(data, seed=seed, latent=latent, hidden=hidden)
    for parameter in model.parameters():  # random Glorot chains can be very badly scaled
        parameter.data *= 0.4
    assert_gradients_match(
        model, data.train[:examples], k=k, objective=["iwae", "dreg", "vae"][seed % 3], recipe="paper", resample="all"
    )


@pytest.mark.parametrize("recipe", ["released", "paper"])
@pytest.mark.parametrize(("layers", "k"), [(1, 1), (2, 5), (1, 20)])
def test_trajectory(instructions, digits, recipe, layers, k):
    model = small_mlp(digits, layers)
    fused, exact = both_back_ends(model, digits, k=k, epochs=3, recipe=recipe, weight_decay=0.01)
    for start, ours, expected in zip(
        model.parameters(), fused.model.parameters(), exact.model.parameters(), strict=True
    ):
        assert (ours - expected).norm() <= 1e-3 * (expected - start).norm()


def test_gaussian_tables_with_gaps_train_fused(instructions):
    data = iwae.load_dataset(with_gaps(table()))
    fused, exact = both_back_ends(small_mlp(data), data, k=3, epochs=3)
    assert fused.history[-1] == pytest.approx(exact.history[-1], abs=1e-3)


def test_native_noise_equals_the_tested_stream_in_the_tails(instructions, digits):
    """With zero weights and a mean of 1, log w is a constant minus the noise."""
    model = iwae.mlp(digits, latent=1, hidden=[])
    for parameter in model.parameters():
        parameter.data.zero_()
    model.encoders[0].heads["mean"].bias.data.fill_(1)
    noise = streams.KeyedNoise(1, np.arange(1), range(400_000))
    native = -784 * math.log(2) - 0.5 - Evaluator(model).log_weights(digits.test[:1].observed(), noise)
    assert native.abs().max() > 4.3
    torch.testing.assert_close(native, noise(0, [0])[..., 0], rtol=0, atol=3e-4)


@pytest.mark.parametrize(
    "options",
    [{"k": 1}, {"k": 30, "objective": "dreg", "resample": "all"}, {"k": 30}, {"k": 30, "precision": "bf16"}],
    ids=str,
)
def test_same_bits_for_any_threads_and_call_length(instructions, digits, options):
    def train(threads, seconds):
        run = Run(iwae.mlp(digits, latent=[37, 5], hidden=[[70, 33], [20]]))
        prepare_state(run, settings := resolve_settings("released", **options))
        trainer, bounds = Trainer(run.model, digits.train, settings.model_dump()), []
        while len(bounds) < 4:
            trainer.load(run.model, run.optimizer_state)
            order, adam = np.arange(20 * len(bounds), 67), settings.hyperparameters(0.1)
            bounds += trainer.train(order, EpochKeys(1, 2, 3), len(bounds), adam, threads, seconds)
            trainer.store(run.model, run.optimizer_state)
        return run.model, bounds

    model, bounds = train(1, 100)
    for other, other_bounds in (train(2, 100), train(3, 0), train(7, 100)):
        assert same_weights(model, other) and bounds == other_bounds


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_value_in_any_weight_is_detected(instructions, digits, value):
    for name, _ in small_mlp(digits, 2).named_parameters():
        if value != value or "hidden" not in name:  # tanh rightly turns infinity into 1
            model = small_mlp(digits, 2)
            model.get_parameter(name).data[0] = value
            with pytest.raises(iwae.IwaeError, match="diverged at step 1:"):
                iwae.fit(model, digits, epochs=1, backend="fused")


def test_shapes_and_types_are_checked_before_the_call(digits):
    model, noise = small_mlp(digits), streams.KeyedNoise(0, np.arange(2), range(1))
    for x in (torch.zeros(2, 783), torch.zeros(3, 784), torch.zeros(2, 784).double()):
        with pytest.raises(iwae.IwaeError, match="needs it as"):
            Evaluator(model).log_weights(x, noise)
    model.decoders[0].hidden[1].bias.data = torch.zeros(3)
    with pytest.raises(iwae.IwaeError, match=r"decoders\.0\.hidden\.1\.bias is \[3\]"):
        iwae.fit(model, digits, epochs=1, backend="fused")


def test_the_pacer_follows_whichever_is_faster():
    pacer = Pacer(8)
    for rates, best in (
        ({1: 10, 2: 18, 4: 30, 8: 20}, 4),
        ({1: 10, 2: 6, 4: 3, 8: 1}, 1),
        ({1: 10, 2: 19, 4: 12, 8: 1}, 2),
    ):
        spent = dict.fromkeys(rates, 0.0)
        for _ in range(300):
            threads, seconds = pacer.next_call()
            pacer.record(threads, rates[threads] * seconds, seconds, threads * seconds)
            spent[threads] += seconds
        assert spent[best] > 0.8 * sum(spent.values())


def test_the_pacer_leaves_cores_that_other_work_wants():
    pacer = Pacer(2)
    pacer.record(1, 10, 1.0, 1.0)
    pacer.record(2, 12, 1.0, 1.3)
    assert pacer.next_call()[0] == 1


def test_a_checkpoints_bytes_do_not_depend_on_the_threads(mnist, tmp_path):
    data, contents = iwae.Data(mnist.train[:600], mnist.validation), set()
    for threads in (2, 1):
        torch.set_num_threads(threads)
        contents.add(saved_bytes(iwae.fit(iwae.mlp(data), data, epochs=2, backend="fused"), tmp_path))
    assert len(contents) == 1


def test_bits_that_are_mostly_ones_are_read_by_their_zeros(instructions, mnist):
    data = iwae.load_dataset(
        with_gaps(1 - mnist.test.values[:9].numpy() / 255), likelihood="bernoulli", test_fraction=0
    )
    model = small_mlp(data)
    assert model.likelihood.encoder_input(data.train.observed()).mean() < 0.2
    assert_gradients_match(model, data.train, k=3)


@pytest.mark.parametrize(("layers", "k", "batch"), [(1, 1, 7), (2, 5, 21), (1, 50, 9), (1, 1, 301)])
def test_bfloat16_gradients_are_rounded_and_no_more(instructions, mnist, layers, k, batch):
    """Each factor is off by at most 2^-9, and those errors mostly cancel. A misplaced pair would give order 1."""
    model, data = (
        iwae.mlp(mnist, latent=[19, 5][:layers], hidden=[[45, 33], [7]][:layers]),
        iwae.Data(mnist.train[:batch]),
    )
    options = {"k": k, "epochs": 1, "batch_size": batch, "objective": "vae", "backend": "fused"}
    exact, rounded = (iwae.fit(copy.deepcopy(model), data, precision=name, **options) for name in ("float32", "bf16"))
    assert rounded.history[0]["train_nll"] == pytest.approx(exact.history[0]["train_nll"], abs=0.3)
    for name, expected in exact.optimizer_state.items():
        if name.endswith("exp_avg"):
            assert 1e-5 < (rounded.optimizer_state[name] - expected).norm() / expected.norm() < 2e-2, name
