"""From one pass of the model to a value whose gradient is the estimator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.models.densities import Density
from iwae.models.model import Model
from iwae.models.trace import Noise, Trace, drawn, total
from iwae.objectives import Coefficients, coefficients, resample
from iwae.training.settings import WEIGHING, Settings

FILLING_WEIGHT = 4.0  # of a hidden cell's conditional log-likelihood, beside the bound on the visible cells


def surrogate(
    model: Model,
    x: Tensor,
    noise: Noise,
    settings: Settings,
    context: Tensor | None = None,
    offsets: Tensor | None = None,
    kl_weight: float = 1.0,
    hidden: Tensor | None = None,
    runs: Sequence[Settings] = (),
) -> tuple[Tensor, Tensor]:
    """For each example: the value to ascend, and the true bound L_k, which is what is reported.

    Every network runs once, so dropout and batch statistics are those of the samples that were drawn.
    `runs` are those of a packed model, whose objectives may weigh the samples differently.
    """
    valves = Valves()
    draw = drawn(noise, model.units, model.like)

    def through_a_valve(layer: int, q: Density) -> tuple[Tensor, Tensor]:
        h, log_q = draw(layer, q)
        return valves.fit(h), log_q

    choice = through_a_valve if settings.two_backward_passes else draw
    trace = model.trace(x, choice, settings.k, context, hidden)
    log_w = trace.log_weights
    weighted = trace if kl_weight == 1 else _with_kl_weight(trace, kl_weight)
    if settings.built_in_objective:
        weighted_log_w = log_w if kl_weight == 1 else weighted.log_weights
        value = _estimator(weighted, weighted_log_w, runs or [settings], offsets, kl_weight, valves)
    else:
        value = -_own_loss(settings.objective(weighted), len(x))
    if settings.free_bits:
        value = value - kl_weight * _unused_bits(trace, settings.free_bits)
    if trace.hidden_cells is not None:
        cells, guessed = trace.hidden_cells[:, : settings.k], trace.hidden_cells[:, settings.k :]
        # log p(cell | the visible cells), by importance sampling and by the model's guess.
        filling = (log_w.detach().log_softmax(1).unsqueeze(2) + cells).logsumexp(1).sum(1) + guessed.sum((1, 2))
        value, log_w = value + FILLING_WEIGHT * filling, log_w + cells.sum(2)
    log_w = log_w.detach()
    return value, log_w.sum(1) if settings.k == 1 else log_w.logsumexp(1) - math.log(log_w.shape[1])


def _estimator(
    trace: Trace, log_w: Tensor, runs: Sequence[Settings], offsets: Tensor | None, kl_weight: float, valves: "Valves"
) -> Tensor:
    settings = runs[0]
    if settings.k == 1 and not settings.path_only:  # every coefficient is 1
        return log_w.squeeze(1)
    weights = _coefficients(log_w.detach(), runs, kl_weight)
    if offsets is not None:
        weights = resample(weights, settings, offsets.to(log_w))
    direct = []  # terms whose gradient must reach the weights only directly, and not through the latents
    if weights.p is not weights.q:  # tops the decoder up from q's weights to p's
        direct.append((weights.p - weights.q) * (total(trace.log_p) + trace.log_likelihood))
    if settings.path_only:  # cancels the score term in every layer
        scores = [q.log_prob(h.detach()) for q, h in zip(trace.posteriors, trace.latents, strict=True)]
        direct.append(kl_weight * weights.q * total(scores))
    value = (weights.q * log_w).sum(1)
    return value + valves.holding_latents(total(direct).sum(1)) if direct else value


def _coefficients(log_w: Tensor, runs: Sequence[Settings], kl_weight: float) -> Coefficients:
    if all(getattr(run, name) == getattr(runs[0], name) for run in runs[1:] for name in WEIGHING):
        return coefficients(log_w, runs[0], kl_weight)
    own = [coefficients(rows, run, kl_weight) for rows, run in zip(log_w.chunk(len(runs)), runs, strict=True)]
    p = torch.cat([part.p for part in own])
    return Coefficients(p, p if own[0].q is own[0].p else torch.cat([part.q for part in own]))


class Valves:
    """One behind each latent. While they are shut, a gradient stops at the first latent that it meets."""

    def __init__(self) -> None:
        self.latents: list[Tensor] = []
        self.state = {"open": True}  # apart from the latents, or the graph would keep itself alive

    def fit(self, h: Tensor) -> Tensor:
        self.latents.append(_Valve.apply(h, self.state))
        return self.latents[-1]

    def holding_latents(self, value: Tensor) -> Tensor:
        """Has the gradient that `value`, which is [batch], would have if the latents were constants."""
        latents = [h for h in self.latents if h.requires_grad]
        if not latents or not value.requires_grad:
            return value
        self.state["open"] = False
        partials = torch.autograd.grad(value.sum(), latents, retain_graph=True, allow_unused=True)
        self.state["open"] = True
        pulls = [(g * h).flatten(1).sum(1) for g, h in zip(partials, latents, strict=True) if g is not None]
        return value - total(pulls) if pulls else value


class _Valve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, state: dict[str, bool]) -> Tensor:
        context.state = state
        context.set_materialize_grads(False)
        return h.clone()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return gradients[0] if context.state["open"] else None, None


def _with_kl_weight(trace: Trace, weight: float) -> Trace:
    return replace(trace, log_q=[weight * term for term in trace.log_q], log_p=[weight * term for term in trace.log_p])


def _own_loss(loss: Any, batch: int) -> Tensor:
    if not isinstance(loss, Tensor) or loss.shape not in ((), (batch,)) or not loss.requires_grad:
        raise IwaeError(
            "The objective should return the loss as a tensor with a gradient: the mean over the batch, "
            "or one value for each example."
        )
    return loss.expand(batch)


def _unused_bits(trace: Trace, free_bits: float) -> Tensor:
    """max(free_bits, KL) - KL, with each unit's KL averaged over the batch (Kingma and others, 2016).

    Where a density does not factorise, the layer's units share their bits.
    """
    unused = []
    for layer, h in enumerate(trace.latents):
        q, p = (getattr(density, "unit_log_probs", None) for density in (trace.posteriors[layer], trace.priors[layer]))
        if q is None or p is None:
            unused.append((free_bits * h.shape[2] - (trace.log_q[layer] - trace.log_p[layer]).mean()).relu())
        else:
            unused.append((free_bits - (q(h) - p(h)).mean((0, 1)).reshape(h.shape[2], -1).sum(1)).relu().sum())
    return total(unused)
