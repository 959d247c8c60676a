"""Removing inactive units from every weight matrix that makes or reads them."""

import copy
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError, NotPrunable
from iwae.evaluation.activity import Activity
from iwae.models.model import Model, check_model
from iwae.models.moments import ACTIVE_FROM


def prune(model: Model, activity: Activity, threshold: float = ACTIVE_FROM) -> Model:
    """Returns a smaller copy of a model, without its inactive latent units.

    Args:
        model: A trained model, which is left as it is.
        activity: From `unit_activity`.
        threshold: Units with a lower activity are removed.

    Examples:
        >>> data = iwae.load_dataset("mnist")
        >>> activity = iwae.unit_activity(model := iwae.mlp(data), data.validation)
        >>> len(iwae.prune(model, activity, threshold=float(activity[0].max())).units[0])
        1
    """
    check_model(model)
    if obstacle := pruning_obstacle(model):
        raise NotPrunable(obstacle)
    if not isinstance(activity, Activity) or [len(layer) for layer in activity] != [shape[0] for shape in model.shapes]:
        raise IwaeError(
            "activity does not belong to this model. Pass the result of iwae.unit_activity(model, data.train)."
        )
    if np.ndim(threshold) or np.asarray(threshold).dtype.kind not in "iuf" or not 0 <= threshold < math.inf:
        raise IwaeError(f"threshold is {threshold!r}: it should be a number, 0 or more.")
    threshold = float(threshold)
    for layer, variances in enumerate(activity, start=1):
        if not (variances >= threshold).any() and not model.spares_a_unit:
            shown = ", ".join(f"{variance:.3g}" for variance in variances.sort(descending=True).values)
            # At the paper's threshold the layer has collapsed: a finding for the report, and no mistake of the user's.
            raise (NotPrunable if threshold <= ACTIVE_FROM else IwaeError)(
                f"A threshold of {threshold:g} would remove every unit of layer {layer}, whose activities are: "
                f"{shown}. Lower the threshold (prune.threshold) below the first of these, or train for longer."
            )
    return keep_units(
        model, [variances >= variances.max().clamp(max=threshold) for variances in activity], activity.means
    )


def keep_units(model: Model, masks: Sequence[Tensor], means: Sequence[Tensor]) -> Model:
    small = copy.deepcopy(model)
    try:
        if None in model.units:
            raise NotPrunable("its latent layer is a map, not a flat vector")
        with small.evaluating(gradients=True):
            for layer, (keep, mean) in enumerate(zip(masks, means, strict=True)):
                if not keep.all():
                    small.keep_units(layer, keep.to(small.like.device), mean.to(small.like))
                    kept = list(itertools.compress(small.units[layer] or (), keep.tolist()))
                    small.set_units([*small.units[:layer], kept, *small.units[layer + 1 :]])
    except NotPrunable as reason:
        raise NotPrunable(f"This model cannot be pruned: {reason}.") from None
    return small


def pruning_obstacle(model: Model) -> str | None:
    """Returns why this model cannot be pruned, or None. A trial finds out, so it needs no training."""
    sizes = [shape[0] for shape in model.shapes]
    try:
        keep_units(model, [torch.arange(size) < max(size - 1, 1) for size in sizes], list(map(torch.zeros, sizes)))
    except NotPrunable as reason:
        return str(reason)
    return None
