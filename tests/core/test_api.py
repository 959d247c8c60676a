import pytest
import torch

import iwae
from tests.helpers import same_weights, small_mlp


def test_the_documented_calls(digits, tmp_path):
    model = iwae.mlp(digits, layers=1, seed=0)
    run = iwae.fit(model, digits, k=5, epochs=1)
    estimate = iwae.log_likelihood(model, digits.test, samples=30)
    assert estimate.mean == pytest.approx(float(estimate.per_example.mean()))
    assert iwae.log_likelihood(model, digits.test.observed(), samples=30).mean == estimate.mean
    assert iwae.log_likelihood(model, digits.test.values / 255, samples=30).mean == estimate.mean
    assert iwae.prune(model, iwae.unit_activity(model, digits.train), threshold=0.01) is not model
    assert model.log_weights(digits.test.observed(), k=5).shape == (30, 5)
    assert (model.sample(100).shape, model.encode(digits.test).shape) == ((100, 784), (30, 50))
    iwae.save(run, tmp_path / "run.safetensors")
    assert same_weights(iwae.load(tmp_path / "run.safetensors").model, model)
    assert sum(epochs for epochs, _ in iwae.paper_schedule()) == 3280


def test_every_export_exists():
    assert all(callable(getattr(iwae, name)) for name in iwae.__all__)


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
        (lambda m, d: iwae.fit(m, d, epochs=1, optimizer="adamw"), "optimizer is 'adamw'.*rmsprop"),
        (lambda m, d: iwae.fit(m, d, epochs=1, scheduler="cosin"), "Did you mean cosine"),
        (lambda m, d: iwae.fit(m, d, epochs=1, scheduler="StepLR"), "step_size"),
        (lambda m, d: iwae.fit(m, d, epochs=1, device="cuda:99"), "cannot use here"),
        (lambda m, d: iwae.fit(m, d, epochs=1, optimizer="sgd", backend="fused"), "fused back end cannot run.*sgd"),
        (lambda m, d: iwae.fit(m, d.train, epochs=1), "iwae.Data"),
        (lambda m, d: iwae.log_likelihood(m, torch.zeros(3, 10)), "10 features"),
        (lambda m, d: iwae.log_likelihood(m, d.test.values), "Divide 8-bit pixels"),
        (lambda m, d: iwae.log_likelihood(m, d.test, samples=0), "samples is 0"),
        (lambda m, d: iwae.log_likelihood(m, d.test[:0]), "no examples"),
        (lambda m, d: m.log_weights(d.test, 2, [torch.zeros(30, 3, 9)]), r"should be \[30, 2, 9\]"),
        (lambda m, d: iwae.mlp(d, layers=3), "latent gives a size"),
    ],
)
def test_bad_arguments(digits, call, message):
    with pytest.raises(iwae.IwaeError, match=message):
        call(small_mlp(digits), digits)
