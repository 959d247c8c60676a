import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import iwae
from iwae.runs.setting_types import SettingKeywords
from iwae.training.settings import SETTING_NAMES
from tests.helpers import ROOT, same_weights, small_mlp


def test_the_documented_calls(digits, tmp_path):
    model = iwae.mlp(digits, layers=1, seed=0)
    run = iwae.fit(model, digits, k=5, epochs=1)
    estimate = iwae.log_likelihood(model, digits.test, samples=30)
    by_hand = model.log_weights(digits.test, 3000).logsumexp(1).detach() - math.log(3000)
    assert 0 < by_hand.mean() - estimate.mean < 5
    assert iwae.log_likelihood(model, digits.test.observed(), samples=30).mean == estimate.mean
    assert iwae.log_likelihood(model, digits.test.values / 255, samples=30).mean == estimate.mean
    assert iwae.log_likelihood(model, digits.test.values, samples=30).mean == estimate.mean
    activity = iwae.unit_activity(model, digits.train)
    small = iwae.prune(model, activity, threshold=np.float32(activity[0].sort().values[19:21].mean()))
    assert (small.encode(digits.test).shape, model.count_parameters() - small.count_parameters()) == (
        (30, 30),
        20 * 602,
    )
    assert model.log_weights(digits.test.observed(), k=5).shape == (30, 5)
    assert (model.sample(100).shape, model.encode(digits.test).shape) == ((100, 784), (30, 50))
    iwae.save(run, tmp_path / "run.safetensors")
    assert same_weights(iwae.load(tmp_path / "run.safetensors").model, model)
    assert sum(epochs for epochs, _ in iwae.paper_schedule()) == 3280


def test_every_name_of_the_first_release_is_still_exported():
    released = """Data Hook ImageWriter IwaeError Monitor Print RunFolder Sample Save TensorBoard ais bdmc compare conv
    custom dice fit inference_gap linear_probe load load_dataset log_likelihood middle_slices mlp object_slices one_hot
    paper_schedule prune psnr save unit_activity warm_start write_predictions Model Run Estimate"""
    assert [getattr(iwae, name).__name__ for name in released.split()] == released.split()


def test_every_setting_is_a_typed_keyword_of_fit():
    assert ["k", *SettingKeywords.__annotations__] == SETTING_NAMES


@pytest.mark.slow
def test_a_type_checker_sees_the_signatures(tmp_path):
    program = "import iwae\nd = iwae.load_dataset('mnist')\nr: int = iwae.fit(iwae.mlp(d), d, clip_norm='x')\n"
    (tmp_path / "program.py").write_text(program + "print(iwae.__version__.upper())")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"]
    found = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    assert 'expression has type "Run"' in found and 'Argument "clip_norm"' in found and "Found 2 errors" in found


def test_the_global_generator_is_neither_read_nor_moved(digits):
    models = []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        models.append(iwae.fit(small_mlp(digits), digits, epochs=1, backend="reference").model)
        assert torch.get_rng_state().equal(state)
    assert same_weights(*models)
    assert not same_weights(models[0], iwae.fit(small_mlp(digits), digits, epochs=1, seed=1, backend="reference").model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, d: iwae.fit(m, d, k=0, epochs=1), "k is 0"),
        (lambda m, d: iwae.fit(m, d), "either epochs"),
        (lambda m, d: iwae.fit(m, d, epochs=1, optimizer="adamm"), "optimizer is 'adamm'.*rmsprop"),
        (lambda m, d: iwae.fit(m, d, epochs=1, objectve="vae"), "Did you mean objective"),
        (lambda m, d: iwae.fit(m, d, epochs=1, scheduler="cosin"), "Did you mean cosine"),
        (lambda m, d: iwae.fit(m, d, epochs=1, scheduler="StepLR"), "step_size"),
        (lambda m, d: iwae.fit(m, d, epochs=1, device="cuda:99"), "cannot use here"),
        (lambda m, d: iwae.fit(m, d, epochs=1, optimizer="sgd", backend="fused"), "fused back end cannot run.*sgd"),
        (lambda m, d: iwae.fit(m, d.train, epochs=1), "iwae.Data"),
        (lambda m, d: iwae.log_likelihood(m, torch.zeros(3, 10)), "10 features"),
        (lambda m, d: iwae.log_likelihood(m, d.test.values * 1.5), "takes only bits, intensities"),
        (lambda m, d: iwae.log_likelihood(m, d.test, samples=0), "samples is 0"),
        (lambda m, d: iwae.log_likelihood(m, d.test[:0]), "no examples"),
        (lambda m, d: m.log_weights(d.test, 2, [torch.zeros(30, 3, 9)]), r"should be \[30, 2, 9\]"),
        (lambda m, d: iwae.mlp(d, layers=3), "latent gives a size"),
    ],
)
def test_bad_arguments(digits, call, message):
    with pytest.raises(iwae.IwaeError, match=message):
        call(small_mlp(digits), digits)


def test_many_samples_are_drawn_in_chunks_and_all_differ(digits, monkeypatch):
    model = iwae.mlp(digits, latent=3, hidden=[5])
    whole = model.sample(10, seed=0)
    monkeypatch.setattr("iwae.models.chunking.CPU_VALUES", 3 * 784)
    assert model.sample(10, seed=0).allclose(whole) and len(whole.unique(dim=0)) == 10
