import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import iwae
from iwae.training.augmentation import augmented
from tests.helpers import same_weights, small_mlp, table


@pytest.mark.parametrize(("kinds", "flips", "reach"), [(["flip"], 2, 0), (["shift"], 1, 1), (["flip", "shift"], 2, 1)])
def test_every_flip_and_shift_is_equally_likely_and_nothing_else_occurs(kinds, flips, reach):
    image = torch.arange(3 * 5 * 32.0).reshape(3, 5, 32)  # whose sides move by one pixel and by two
    padded = F.pad(image, (2 * reach, 2 * reach, reach, reach), "replicate")
    moved = [padded[:, i : i + 5, j : j + 32] for i, j in itertools.product(range(2 * reach + 1), range(4 * reach + 1))]
    possible = torch.stack([own.flip(2) if flip else own for own in moved for flip in range(flips)]).flatten(1)
    steps = (torch.arange(30) + 0.5) / 30
    uniform = torch.cartesian_prod(steps[::10] + 0.1, steps[::6], steps[::15])
    found, counts = augmented(image.flatten().expand(30, -1), image.shape, kinds, uniform).unique(
        return_counts=True, dim=0
    )
    assert found.equal(possible.unique(dim=0)) and len(counts.unique()) == 1


def test_it_changes_training_alone_and_survives_a_resume(digits, tmp_path):
    def train(epochs, **options):
        return iwae.fit(small_mlp(digits), digits, epochs=epochs, backend="reference", **options)

    train(1, augment="Shift, flip", folder=tmp_path)
    resumed, whole, plain = (
        train(2, augment=["flip", "shift"], folder=tmp_path),
        train(2, augment="[flip,shift]"),
        train(2),
    )
    assert same_weights(resumed.model, whole.model) and not same_weights(whole.model, plain.model)
    still, unchanged = (train(1, lr=1e-30, augment=own).history[0] for own in ("flip", []))
    assert still["validation_nll"] == unchanged["validation_nll"] and still["train_nll"] != unchanged["train_nll"]


def test_what_cannot_be_augmented_is_refused(digits):
    with pytest.raises(iwae.IwaeError, match="one of flip, shift"):
        iwae.fit(small_mlp(digits), digits, epochs=1, augment=["rotate"])
    with pytest.raises(iwae.IwaeError, match="augment is for images"):
        iwae.fit(iwae.mlp(rows := iwae.load_dataset(np.array(table()))), rows, epochs=1, augment="flip")
