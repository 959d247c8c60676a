"""Finding odd images, by the density of their statistics among usual images (after Morningstar and others, 2021).

The likelihood alone cannot: an image that is simpler than the data, such as a blank one, is likelier than any of them.
"""

import math
from typing import Any

import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.data.classes import labelled
from iwae.data.inputs import model_input
from iwae.data.splits import Split
from iwae.models.chunking import in_chunks
from iwae.models.image_statistics import image_statistics
from iwae.models.model import Model, check_model

DRAWN_IMAGES, FEWEST_USUAL = 1000, 20
NEAREST_SHARE, CENTRAL_SHARE = 0.04, 0.95
NORMAL_IQR = 1.349
LINEAR_UP_TO = 3  # standard deviations; so that one statistic's long tail does not outweigh the others


def score_images(model: Model, x: Any) -> Tensor:
    """Scores how odd each image is. Higher is odder: 0 is a usual image, and few of the training kind pass 3.

    A score depends on the image's pixels alone, and not on its label, its place or the other images.

    Args:
        model: A trained model of images.
        x: A split, or anything that `load_dataset` takes.

    Returns:
        A score for each image, in the order given.
    """
    check_model(model)
    if model.schema.image_shape is None or model.has_own_context:
        raise IwaeError("score_images needs a model of images from load_dataset. For a table, use TableModel.")
    if not isinstance(images := model_input(x, model.schema), Split):
        raise IwaeError("score_images takes a split, an array or a path. Read a Dataset with load_dataset first.")
    if model.usual_images is not None and len(model.usual_images) >= FEWEST_USUAL:
        usual = torch.tensor(model.usual_images)
    else:
        usual = _statistics(model, model_input(model.sample(DRAWN_IMAGES, seed=0, mean=False), model.schema))
    return _oddness(_on_even_scales(model, _statistics(model, images)), _on_even_scales(model, usual))


def _statistics(model: Model, images: Split) -> Tensor:
    """A conditional model takes each image for the class that gives it the best bound."""
    if not model.schema.classes:
        return image_statistics(model, images)
    each = torch.stack([image_statistics(model, labelled(images, name)) for name in model.schema.classes])
    return each[each[..., :2].sum(2).nan_to_num(math.inf).argmin(0), torch.arange(len(images))]


def _on_even_scales(model: Model, statistics: Tensor) -> Tensor:
    """Takes about the log of the sums, which vary in proportion to their size. A log-density has no natural zero.

    An image that overflows the model gets the largest value.
    """
    finite = statistics.nan_to_num(torch.finfo(statistics.dtype).max).double()
    return finite.asinh().where(torch.tensor([model.likelihood.measure != "density", True, True, False]), finite)


def _oddness(points: Tensor, usual: Tensor) -> Tensor:
    """The log distance to the nearest usual points, in standard deviations above that of the usual points."""
    centre, spread = _centre_and_spread(usual)
    points, usual = (((own - centre) / spread / LINEAR_UP_TO).asinh() * LINEAR_UP_TO for own in (points, usual))
    size = usual.abs().amax(1)
    central = usual[size <= size.quantile(CENTRAL_SHARE)]  # the training data may hold odd images too
    whitening = torch.linalg.cholesky((central.T.cov() + 1e-3 * torch.eye(usual.shape[1])).inverse())
    nearest = max(3, round(NEAREST_SHARE * len(usual)))

    def log_distance(some: Tensor, skip: int = 0) -> Tensor:
        distances = torch.cdist(some @ whitening, usual @ whitening, compute_mode="donot_use_mm_for_euclid_dist")
        return distances.topk(skip + nearest, largest=False).values[:, skip:].mean(1).add(1e-3).log()

    centre, spread = _centre_and_spread(log_distance(usual, skip=1))
    return ((in_chunks(log_distance, points, len(usual)) - centre) / spread).float()


def _centre_and_spread(values: Tensor) -> tuple[Tensor, Tensor]:
    low, median, high = values.quantile(values.new_tensor([0.25, 0.5, 0.75]), 0)
    return median, ((high - low) / NORMAL_IQR).where(high > low, 1.0)
