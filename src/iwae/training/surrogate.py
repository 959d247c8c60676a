"""From one pass of the model to a value whose gradient is the estimator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from iwae.base.devices import is_traced
from iwae.base.errors import IwaeError
from iwae.models.densities import Density
from iwae.models.model import Model
from iwae.models.trace import Noise, Trace, drawn, total
from iwae.objectives import Coefficients, coefficients, resample
from iwae.training.settings import Settings

FILLING_WEIGHT = 4.0  # of a hidden cell's conditional log-likelihood, beside the bound on the visible cells
LEAST_KL_SHARE = 0.6  # of the groups' mean; in a warm-up, a group's KL is free up to that

Weigh = Callable[[Tensor, Settings, float], Coefficients]
"""(detached log weights, the settings, the KL weight) -> each sample's coefficients"""


class Surrogate(NamedTuple):
    """The result of one pass. Each part has an entry for each example."""

    value: Tensor  # to ascend
    direct: Tensor  # to ascend too, but as if the latents were constants; zero for most objectives
    bound: Tensor  # the true L_k, which is what is reported


class Valve:
    """Sits behind each latent. While it is shut, a gradient stops at the first latent that it meets."""

    is_open = True

    def __call__(self, h: Tensor) -> Tensor:
        return _ThroughValve.apply(h, self)

    def holding_latents(self, value: Tensor, parameters: Sequence[Tensor]) -> Tensor:
        """Returns a number with the gradient that `value` would have if the latents were constants."""
        self.is_open = False
        gradients = torch.autograd.grad(value, parameters, retain_graph=True, allow_unused=True)
        self.is_open = True
        terms = [(g * theta).sum() for g, theta in zip(gradients, parameters, strict=True) if g is not None]
        return total([value.new_zeros(()), *terms])


def surrogate(
    model: Model,
    x: Tensor,
    noise: Noise,
    settings: Settings,
    valve: Valve,
    context: Tensor | None = None,
    offsets: Tensor | None = None,
    kl_weight: float = 1.0,
    hidden: Tensor | None = None,
    weigh: Weigh = coefficients,
) -> Surrogate:
    """Runs every network once, so dropout and batch statistics are those of the samples that were drawn."""
    draw = drawn(noise, model.units, model.like)

    def through_the_valve(layer: int, q: Density) -> tuple[Tensor, Tensor]:
        h, log_q = draw(layer, q)
        return valve(h), log_q

    trace = model.trace(x, through_the_valve if settings.two_backward_passes else draw, settings.k, context, hidden)
    log_w, direct = trace.log_weights, x.new_zeros(len(x))
    weighted = trace if kl_weight == 1 else _with_kl_weight(trace, kl_weight)
    weighted_log_w = log_w if kl_weight == 1 else weighted.log_weights
    if callable(settings.objective):
        value = -_own_loss(settings.objective(weighted), len(x))
    elif settings.k == 1 and not settings.path_only:  # every coefficient is 1
        value = weighted_log_w.squeeze(1)
    else:
        weights = weigh(weighted_log_w.detach(), settings, kl_weight)
        weights = weights if offsets is None else resample(weights, settings, offsets.to(log_w))
        value = (weights.q * weighted_log_w).sum(1)
        if weights.p is not weights.q:  # tops the decoder up from q's weights to p's
            direct = direct + ((weights.p - weights.q) * (total(weighted.log_p) + trace.log_likelihood)).sum(1)
        if settings.path_only:  # cancels the score term in every layer
            scores = [q.log_prob(h.detach()) for q, h in zip(trace.posteriors, trace.latents, strict=True)]
            direct = direct + (kl_weight * weights.q * total(scores)).sum(1)
    if settings.free_bits:
        value = value - kl_weight * _unused_bits(trace, settings.free_bits)
    if model.balances_groups and settings.is_kl_warm_up(kl_weight) and len(trace.latents) > 2:
        value = value - kl_weight * _shortfall_of_weak_groups(trace)
    if trace.hidden_cells is not None:
        cells, guessed = trace.hidden_cells[:, : settings.k], trace.hidden_cells[:, settings.k :]
        # log p(cell | the visible cells), by importance sampling and by the model's guess.
        filling = (log_w.detach().log_softmax(1).unsqueeze(2) + cells).logsumexp(1).sum(1) + guessed.sum((1, 2))
        value, log_w = value + FILLING_WEIGHT * filling, log_w + cells.sum(2)
    log_w = log_w.detach()
    return Surrogate(value, direct, log_w.sum(1) if settings.k == 1 else log_w.logsumexp(1) - math.log(settings.k))


class _ThroughValve(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(h: Tensor, valve: Valve) -> Tensor:
        return h.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.valve = inputs[1]
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients[0] if ctx.valve.is_open else None, None


def _with_kl_weight(trace: Trace, weight: float) -> Trace:
    return replace(trace, log_q=[weight * term for term in trace.log_q], log_p=[weight * term for term in trace.log_p])


def _own_loss(loss: Any, batch: int) -> Tensor:
    if not isinstance(loss, Tensor) or loss.shape not in ((), (batch,)) or not (loss.requires_grad or is_traced(loss)):
        raise IwaeError(
            "The objective should return the loss as a tensor with a gradient: the mean over the batch, "
            "or one value for each example."
        )
    return loss.expand(batch)


def _shortfall_of_weak_groups(trace: Trace) -> Tensor:
    """Cancels the KL term of each group that carries much less than the others, which would else soon carry nothing."""
    kl = torch.stack([(q - p).mean() for q, p in zip(trace.log_q[:-1], trace.log_p[:-1], strict=True)])
    return (LEAST_KL_SHARE * kl.detach().mean() - kl).relu().sum()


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
