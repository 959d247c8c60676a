"""Models that are given each example's label."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import iwae
from tests.helpers import same_weights

BUILDERS = {
    "mlp": lambda data: iwae.mlp(data, latent=[4, 2], hidden=[16], conditional=True),
    "conv": lambda data: iwae.conv(data, latent=3, prior="mixture", conditional=True),
    "resnet": lambda data: iwae.resnet(data, latent=3, hidden=[16], prior="flow", posterior="flow", conditional=True),
    "ladder": lambda data: iwae.ladder(data, latent=[[1], [2], 3], hidden=8, prior="vamp", conditional=True),
}
NAMES = np.array(["left", "top", "top"])


def halves(count=120):
    """Noisy images whose left or top half is on, with their labels."""
    labels, images = np.resize(NAMES, count), np.zeros((count, 6, 6), bool)
    images[labels == "left", :, :3] = images[labels == "top", :3] = True
    return (images ^ (np.random.default_rng(0).random(images.shape) < 0.03)).astype(np.uint8), labels


def is_left(x):
    images = torch.as_tensor(x).reshape(-1, 6, 6)
    return (images[:, 3:, :3].sum((1, 2)) > images[:, :3, 3:].sum((1, 2))).numpy()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    images, labels = halves()
    np.savez(path := tmp_path_factory.mktemp("halves") / "halves.npz", x=images, y=labels)
    return iwae.load_dataset(path, label_column="y")


@pytest.fixture(scope="module", params=BUILDERS)
def model(request, data):
    return iwae.fit(BUILDERS[request.param](data), data, epochs=12, recipe="paper", lr=0.01).model


def test_samples_are_of_the_class_that_is_asked_for(model):
    assert is_left(model.sample(50, seed=0, condition="LEFT")).mean() > 0.9
    assert is_left(model.sample(50, seed=0, condition="top")).mean() < 0.1
    assert is_left(model.sample(600, seed=0)).mean() == pytest.approx(1 / 3, abs=0.1)
    with pytest.raises(iwae.IwaeError, match="'right' is not a class of this model"):
        model.sample(condition="right")


def test_a_label_means_the_same_in_a_split_and_beside_a_tensor(model, data):
    x, labels = data.test.observed(), data.test.labels
    rebuilt, codes = model.reconstruct(data.test), model.encode(x, layer="all", condition=labels)
    torch.testing.assert_close(model.reconstruct(x, condition=labels), rebuilt)
    torch.testing.assert_close(model.decode(codes, condition=labels), rebuilt)
    assert is_left(model.inpaint(x, torch.ones(6, 6, dtype=bool), seed=0, condition="left")).mean() > 0.8
    for unlabelled in (lambda: iwae.log_likelihood(model, x, 2), lambda: model.decode(codes)):
        with pytest.raises(iwae.IwaeError, match="needs each example's label"):
            unlabelled()


def test_it_is_saved_and_pruned_with_its_classes(model, data, tmp_path):
    activity = iwae.unit_activity(model, data.train)
    small = iwae.prune(model, activity, threshold=min(float(layer.max()) for layer in activity))
    iwae.save(small, tmp_path / "small.safetensors")
    loaded = iwae.load(tmp_path / "small.safetensors").model
    assert loaded.count_parameters() < model.count_parameters() and loaded.schema.classes == ("left", "top")
    first, second = (iwae.log_likelihood(own, data.test, 3) for own in (small, loaded))
    assert first.per_example.equal(second.per_example) and first.metrics()["given_label"]
    assert is_left(loaded.sample(50, seed=0, condition="left")).mean() > 0.9


def test_a_dataset_of_pairs_trains_as_its_split_does():
    images, labels = halves(40)
    pairs = TensorDataset(torch.from_numpy(images).float(), torch.from_numpy(np.where(labels == "left", 10, 9)))
    whole = iwae.load_dataset(pairs, validation_fraction=0, test_fraction=0).train
    each = [iwae.Data(pairs), iwae.Data(whole[np.argsort(whole.rows)])]
    first, second = (iwae.fit(BUILDERS["mlp"](own), own, epochs=2, augment="shift").model for own in each)
    assert same_weights(first, second) and first.schema.classes == ("9", "10")


@pytest.mark.parametrize(
    ("labels", "message"),
    [(None, "has none"), (np.arange(40), "32 different"), (["a"] * 40, "1 different"), (["a", ""] * 20, "every exam")],
)
def test_labels_that_are_no_classes_are_refused(labels, message, tmp_path):
    np.savez(tmp_path / "own.npz", x=halves(40)[0], **({} if labels is None else {"y": labels}))
    with pytest.raises(iwae.IwaeError, match=message):
        iwae.mlp(
            iwae.load_dataset(tmp_path / "own.npz", label_column=None if labels is None else "y"), conditional=True
        )


def test_no_figure_passes_for_that_of_a_model_without_labels(data):
    given, plain = BUILDERS["mlp"](data), iwae.mlp(data)
    with pytest.raises(iwae.IwaeError, match="only one model is given the labels"):
        iwae.compare(*(iwae.log_likelihood(own, data.test, 2) for own in (given, plain)))
    with pytest.raises(iwae.IwaeError, match="given the labels"):
        iwae.linear_probe(given, data)
