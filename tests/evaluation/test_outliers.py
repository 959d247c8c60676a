import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import iwae
from tests.helpers import ROOT


def odd_kinds(digits):
    noise = np.random.default_rng(0).integers(0, 256, (20, *digits.shape[1:]), dtype=np.uint8)
    return {"blank": np.zeros_like(digits[:2]), "noise": noise, "inverted": 255 - digits[:20]}


def auroc(model, usual, odd):
    scores = iwae.score_images(model, np.concatenate([usual, odd]))
    return roc_auc_score([0] * len(usual) + [1] * len(odd), scores)


@pytest.fixture(scope="module")
def images(mnist):
    return mnist.validation.values.numpy().reshape(-1, 28, 28)


@pytest.mark.parametrize(
    ("name", "knows"), [("best_mnist", "digits"), ("l1_vae_k1", "digits"), ("best_1h_fashion", "")]
)
def test_a_shipped_model_ranks_odd_images_first(name, knows, images):
    model = iwae.load(ROOT / f"models/{name}.safetensors").model
    usual = images[:100] if knows else (255 * model.sample(100, seed=1)).byte().numpy().reshape(-1, 28, 28)
    for kind, odd in (odd_kinds(images) | ({} if knows else {"digits": images[:100]})).items():
        assert auroc(model, usual, odd) > 0.95, kind


@pytest.mark.parametrize("likelihood", ["bernoulli", "discretised", "gaussian"])
def test_a_briefly_trained_model_does_too_wherever_an_image_stands(likelihood, images, tmp_path):
    if likelihood == "gaussian":  # a density needs pixels that vary
        images = images + np.random.default_rng(0).normal(0, 5, images.shape)
    spoilt = np.concatenate([images[100:], np.zeros_like(images[:3])])
    data = iwae.load_dataset(spoilt, likelihood=likelihood, test_fraction=0)
    iwae.save(iwae.fit(iwae.mlp(data, latent=8, hidden=[32]), data, epochs=5), tmp_path / "brief.safetensors")
    model, usual = iwae.load(tmp_path / "brief.safetensors").model, images[:100]
    for kind, odd in odd_kinds(images).items():
        assert auroc(model, usual, odd) > 0.95, kind
    scores, order = iwae.score_images(model, usual), np.random.default_rng(0).permutation(100)
    assert abs(scores.median()) < 0.7 and (scores > 3).float().mean() <= 0.11
    assert iwae.score_images(model, usual[order]) == pytest.approx(scores[order], abs=1e-3)
    assert iwae.score_images(model, usual[7:8]) == pytest.approx(scores[7:8], abs=1e-3)
