"""Saying so when a run has learned nothing."""

import math

from iwae.base.progress import log
from iwae.data.inputs import model_input
from iwae.data.splits import Data, Split
from iwae.models.baseline import independent_nll
from iwae.models.run import Run
from iwae.training.hooks import Hook
from iwae.training.monitor import monitored_rows


def why_useless(run: Run, data: Data) -> str | None:
    if not run.history or run.model.conditional:
        return None
    row, model = run.history[-1], run.model
    active = [count for name, count in row.items() if name.startswith("active_units_")]
    advice = "Train for longer, or try recipe=best, kl_weight=[[0,0.1],[2000,1]] or free_bits=0.2"
    if active and not any(active):
        return f"The run has collapsed: no latent unit is active, so the model ignores its codes. {advice}."
    if isinstance(train := model_input(data.train, model.schema), Split):
        held_out = isinstance(data.validation, Split)
        nll = row.get("validation_nll" if held_out else "train_nll", math.nan)
        scored = monitored_rows(model, model_input(data.validation, model.schema) if held_out else train)
        if nll >= (baseline := independent_nll(model, train, scored)):
            parts = "pixels" if model.schema.image_shape else "columns"
            return (
                f"The model is no better than independent {parts}: its {'validation' if held_out else 'training'} "
                f"bound is {nll:.2f} nats, and theirs {baseline:.2f}. {advice}. "
                "If the training bound is far lower, it has overfitted: stop earlier."
            )
    return None


class Verdict(Hook):
    def __init__(self, data: Data) -> None:
        self.data = data

    def after_training(self, run: Run) -> None:
        if reason := why_useless(run, self.data):
            log.warning(reason)
