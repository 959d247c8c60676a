"""Diagnosing a finished run: posterior collapse, no gain over a baseline, overfitting, or too few steps."""

import math

from iwae.base.progress import log
from iwae.data.dataset import Data
from iwae.data.inputs import model_input
from iwae.data.splits import Split
from iwae.models.baseline import independent_nll
from iwae.models.run import Run
from iwae.training.hooks import Hook
from iwae.training.validation import monitored_rows

OVERFITTED_NATS, OVERFITTED_SHARE = 0.5, 0.02
FEW_STEPS, STILL_FALLING_SHARE = 2000, 0.01
BASELINE_EXAMPLES = 2000  # enough for a warning, and quick beside a single epoch


def why_useless(run: Run, data: Data) -> str | None:
    if not run.history or run.model.has_own_context:
        return None
    row, model = run.history[-1], run.model
    active = [count for name, count in row.items() if name.startswith("active_units_")]
    advice = "Train for longer or, if you have not, try recipe=best, kl_weight=[[0,0.1],[2000,1]] or free_bits=0.2"
    if active and not any(active):
        return f"The run has collapsed: no latent unit is active, so the model ignores its codes. {advice}."
    if isinstance(train := model_input(data.train, model.schema), Split):
        held_out = isinstance(data.validation, Split)
        nll = row.get("validation_nll" if held_out else "train_nll", math.nan)
        scored = monitored_rows(model, model_input(data.validation, model.schema) if held_out else train, len(train))
        some = train[:: len(train) // BASELINE_EXAMPLES + 1]
        if nll >= (baseline := independent_nll(model, some, scored)):
            parts = "pixels" if model.schema.image_shape else "columns"
            return (
                f"The model is no better than independent {parts}: its {'validation' if held_out else 'training'} "
                f"bound is {nll:.2f} nats, and theirs {baseline:.2f}. {advice}. "
                "If the training bound is far lower, it has overfitted: stop earlier."
            )
    return None


def why_overfitted(run: Run) -> str | None:
    """A larger k can raise the bound on both splits, so the training examples' must have fallen."""
    rows = [row for row in run.history if "seen_nll" in row]
    if not rows:
        return None
    best, last = min(rows, key=lambda row: row["validation_nll"]), rows[-1]
    rise, noise = last["validation_nll"] - best["validation_nll"], OVERFITTED_SHARE * abs(best["validation_nll"])
    if rise <= max(OVERFITTED_NATS, noise) or last["seen_nll"] >= best["seen_nll"]:
        return None
    return (
        f"The model has overfitted: since epoch {best['epoch']:,} its validation bound has risen by {rise:.2f} nats, "
        f"while that of the training examples fell. Train for about {best['epoch']:,} epochs, or with smaller networks."
    )


def why_unfinished(run: Run) -> str | None:
    """Presets count epochs, so a small data set gets very few steps."""
    bounds = [row["validation_nll"] for row in run.history if "validation_nll" in row]
    if run.step >= FEW_STEPS or len(bounds) < 3:
        return None
    fall = bounds[-1 - len(bounds) // 3] - bounds[-1]
    if fall <= max(OVERFITTED_NATS, STILL_FALLING_SHARE * abs(bounds[-1])):
        return None
    return (
        f"The model is still learning: it has had only {run.step:,} steps, and in the last third of them its "
        f"validation bound fell by {fall:.2f} nats. Train for more epochs, or try recipe=best with budget=5m."
    )


class Diagnose(Hook):
    """Warns at the end of a run that has learned nothing, or has overfitted."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def after_training(self, run: Run) -> None:
        if reason := why_useless(run, self.data) or why_overfitted(run):
            log.warning(reason)
