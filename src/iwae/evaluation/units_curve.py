"""The NLL against the number of units kept, the most active first."""

from typing import Any

import torch

from iwae.base.errors import NotPrunable
from iwae.evaluation.activity import Activity
from iwae.evaluation.comparison import compare
from iwae.evaluation.estimate import rounded
from iwae.evaluation.likelihood import Scoring
from iwae.evaluation.pruning import keep_units, pruning_obstacle
from iwae.models.model import Model


def nll_by_units_kept(
    model: Model, activity: Activity, x: Any, samples: int, seed: int, backend: str
) -> dict[int, dict[str, float]]:
    """Returns the paired change in NLL for several numbers of units kept. Each layer keeps at least one."""
    if obstacle := pruning_obstacle(model):
        raise NotPrunable(obstacle)
    priority = torch.cat([layer.index_fill(0, layer.argmax(), torch.inf) for layer in activity])
    rank = priority.argsort(descending=True, stable=True).argsort()
    whole, curve = Scoring(model, x, samples, seed, backend).run(), {}
    for count in _counts(len(activity), sum(activity.active()), len(rank)):
        small = keep_units(model, (rank < count).split([len(layer) for layer in activity]), activity.means)
        estimate = Scoring(small, x, samples, seed, backend).run() if count < len(rank) else whole
        change = compare(whole, estimate)
        curve[count] = rounded(
            {"nll": -estimate.mean, "nll_change": change.nll_change, "nll_change_stderr": change.stderr}
        )
    return curve


def _counts(least: int, active: int, total: int) -> list[int]:
    """Closest together around the number of active units, where the curve bends."""
    coarse = [round(active * share) for share in (0.25, 0.5, 0.75)] + [(active + total) // 2, total]
    return sorted({count for count in [*coarse, *range(active - 3, active + 3)] if least <= count <= total})
