"""A batch's loss: the estimator, on the draws that the seed and the epoch give."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base import streams
from iwae.base.errors import DivergedError, IwaeError
from iwae.data.batches import Batch
from iwae.models.model import Model
from iwae.training.settings import Settings
from iwae.training.surrogate import surrogate


class Loss(nn.Module):
    """A module, because DistributedDataParallel wraps a forward pass.

    With the settings of several runs, a batch holds equally many rows of each, one run after another.
    """

    def __init__(self, model: Model, runs: Sequence[Settings]) -> None:
        super().__init__()
        self.model, self.runs, self.settings = model, runs, runs[0]
        self.compiled = torch.compile(surrogate, dynamic=False) if self.settings.compile else None
        self.has_compiled = False

    def forward(
        self, batch: Batch, epoch: int, step: int, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each example's value to ascend and its bound, and the state to carry on."""
        settings, x, drawn, rows = self.settings, batch.x, batch.noise, len(batch) // len(self.runs)

        def keyed_noise(layer: int, columns: Any) -> Tensor:
            key = streams.stream(settings.seed, "noise", epoch)
            return streams.KeyedNoise(key, batch.addresses, range(settings.k))(layer, columns)

        def uniform(purpose: str, count: int) -> Tensor:
            keys = (
                streams.children(streams.stream(run.seed, purpose, epoch), batch.addresses[number * rows :][:rows])
                for number, run in enumerate(self.runs)
            )
            return torch.cat([streams.uniform(own, range(count)) for own in keys])

        if drawn is not None:
            noise: Any = lambda layer, _: drawn[layer]  # noqa: E731
        else:
            noise = torch.compiler.disable(keyed_noise) if self.compiled else keyed_noise
        offsets, hidden = None if settings.resample is None else uniform("resample", 1), None
        if settings.hide_cells:
            shares = settings.hide_cells * uniform("hidden share", 1)
            hidden = (uniform("hidden cells", x[0].numel()) < shares).reshape(x.shape)
        # Every new KL weight would be compiled anew.
        estimate = self._compiled if self.compiled and settings.kl_weight_settled(step) else surrogate
        with torch.autocast(x.device.type, torch.bfloat16) if settings.precision == "bf16" else nullcontext():
            context, state = self.model.observe(batch.condition, state)
            kl_weight = settings.kl_weight_at(step)
            value, bound = estimate(self.model, x, noise, settings, context, offsets, kl_weight, hidden, self.runs)
        return value, bound, None if state is None else state.detach()

    def _compiled(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        assert self.compiled is not None
        try:
            result = self.compiled(*arguments)
        except Exception as error:
            if self.has_compiled or isinstance(error, IwaeError):
                raise
            cause = " ".join(str(error).strip().partition("\n\n")[0].split())
            raise IwaeError(f"torch.compile failed ({cause}). Leave compile unset to train without it.") from error
        self.has_compiled = True
        return result


def check_finite(bound: float, finished_steps: int, batch: Batch, rows: slice = slice(None)) -> None:
    if not math.isfinite(bound):
        raise DivergedError(finished_steps + 1, _largest_value(batch[rows]))


def _largest_value(batch: Batch) -> str:
    sizes = batch.x.flatten(1).nan_to_num(0.0).abs()
    row, column = divmod(int(sizes.argmax()), sizes.shape[1])
    if sizes[row, column] < 100 * max(float(sizes.median()), 3):
        return ""
    return f" Example {batch.examples[row] + 1}, column {column + 1}, holds {batch.x.flatten(1)[row, column]:g}."
