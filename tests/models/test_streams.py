import numpy as np
import pytest
import torch
from scipy import stats

from iwae.base import streams


@pytest.fixture(scope="module")
def noise():
    """[examples, samples, units]: ten million draws."""
    return streams.KeyedNoise(streams.stream(0, "test"), np.arange(400), range(500))(0, np.arange(50)).double().numpy()


def test_normal_body_and_tails(noise):
    edges = np.concatenate([[-np.inf], np.linspace(-4.5, 4.5, 61), [np.inf]])
    expected = np.diff(stats.norm.cdf(edges)) * noise.size
    assert stats.chisquare(np.histogram(noise, edges)[0], expected).pvalue > 1e-3
    for sigmas in (3, 4, 4.5):
        assert stats.binomtest(int((abs(noise) > sigmas).sum()), noise.size, 2 * stats.norm.sf(sigmas)).pvalue > 1e-3


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_neighbours_are_independent(noise, axis):
    for values in (noise, (noise**2 - 1) / 2**0.5):
        along = np.moveaxis(values, axis, 0)
        products = along[1:] * along[:-1]
        assert abs(products.mean()) < 4 / products.size**0.5


def test_a_rows_length_is_chi_squared(noise):
    assert stats.kstest((noise**2).sum(2).ravel(), stats.chi2(50).cdf).pvalue > 1e-3


def test_uniform():
    values = streams.uniform(streams.children(1, np.arange(3000)), np.arange(784)).numpy()
    assert 0 <= values.min() < 1e-5 < 1 - 1e-5 < values.max() < 1
    pairs = (values[:, ::2] * 32).astype(int) * 32 + (values[:, 1::2] * 32).astype(int)
    assert stats.chisquare(np.bincount(pairs.ravel())).pvalue > 1e-3


def test_a_draw_depends_only_on_its_address():
    whole = streams.KeyedNoise(7, np.arange(6), range(9))(1, np.arange(8))
    part = streams.KeyedNoise(7, np.array([4, 2]), range(3, 7))(1, [7, 0])
    torch.testing.assert_close(part, whole[[4, 2], 3:7][..., [7, 0]])
    assert not whole.allclose(streams.KeyedNoise(7, np.arange(6), range(9))(0, np.arange(8)))


def test_pixels_are_drawn_with_their_intensity(mnist):
    image = mnist.test.values[0].double() / 255
    draws = mnist.test.draw(3, np.arange(4000), torch.zeros(4000, dtype=torch.long))
    assert set(draws.unique().tolist()) == {0, 1}
    assert ((draws.double().mean(0) - image).abs() <= 4.5 * (image * (1 - image) / 4000).sqrt()).all()


def test_every_accelerator_is_seeded_and_restored_and_cudnn_is_deterministic(monkeypatch):
    generator = torch.Generator().manual_seed(5)
    stand_ins = {"is_available": lambda: True, "device_count": lambda: 1, "manual_seed": generator.manual_seed}
    stand_ins |= {
        "get_rng_state": lambda _: generator.get_state(),
        "set_rng_state": lambda s, _: generator.set_state(s),
    }
    for name, function in stand_ins.items():
        monkeypatch.setattr(torch.mps, name, function)
    with streams.borrowed_globals(7):
        assert generator.initial_seed() == 7 and torch.backends.cudnn.deterministic
    assert generator.initial_seed() == 5 and not torch.backends.cudnn.deterministic
