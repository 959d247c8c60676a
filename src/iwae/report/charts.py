"""Charts of the units' activity and of the diagnostics."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

from iwae.base.plotting import BLUE, log_scale, mark, new_axes
from iwae.evaluation.estimate import Estimate
from iwae.models.moments import ACTIVE_FROM


def activity_histogram(variances: Tensor) -> Any:
    axes = new_axes("log10 of activity", "units")
    axes.hist(variances.clamp(min=1e-12).log10().numpy(), bins=20, color=BLUE, rwidth=0.92)
    mark(axes, math.log10(ACTIVE_FROM), f"active from {ACTIVE_FROM}")
    axes.locator_params("y", integer=True)
    return axes


def bound_by_samples(estimates: Mapping[str, Estimate]) -> Any:
    axes = new_axes("samples", "NLL bound (nats)")
    for name, estimate in estimates.items():
        axes.plot(list(estimate.by_samples), [-bound for bound in estimate.by_samples.values()], marker="o", label=name)
    log_scale(axes, "x")
    if len(estimates) > 1:
        axes.legend()
    return axes


def pareto_histogram(estimate: Estimate) -> Any:
    axes, values = new_axes("Pareto k-hat", "examples"), estimate.pareto_k.numpy()
    values = values[np.isfinite(values)]
    axes.hist(values.clip(max=np.percentile(values, 99.5)), bins=30, color=BLUE, rwidth=0.92)
    mark(axes, estimate.pareto_k_limit, f"reliable up to {estimate.pareto_k_limit:.2f}")
    return axes


def ess_histogram(estimate: Estimate) -> Any:
    axes = new_axes(f"effective sample size, of {estimate.samples:,}", "examples")
    axes.hist(estimate.ess.numpy(), bins=np.geomspace(0.999, estimate.samples + 0.01, 30), color=BLUE, rwidth=0.92)
    log_scale(axes, "x")
    return axes


def units_curve(points: Mapping[str, Mapping[str, float]], active: int) -> Any:
    axes = new_axes("units kept", "change in test NLL (nats)")
    changes, errors = (
        [point.get(key, 0.0) for point in points.values()] for key in ("nll_change", "nll_change_stderr")
    )
    axes.errorbar(list(map(int, points)), changes, errors, marker="o", ms=4)
    mark(axes, active, f"{active} active")
    axes.set_yscale("symlog", linthresh=0.1)
    axes.yaxis.set_major_formatter("{x:g}")
    return axes
