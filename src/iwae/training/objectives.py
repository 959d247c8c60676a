"""Objectives, as coefficients for each sample.

Every estimator here is a weighted sum of the samples' gradients of log w. The weights for the decoder's parameters
are `p`, and those for the encoder's are `q`. `kernels/train/objective.h` mirrors these formulas.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from iwae.core.model import Model, Noise
from iwae.training.settings import Settings


class Coefficients(NamedTuple):
    p: Tensor  # [batch, k]
    q: Tensor


def coefficients(log_w: Tensor, settings: Settings) -> Coefficients:
    k = log_w.shape[1]
    w = log_w.softmax(1)
    match settings.objective:
        case "vae":
            p = q = torch.full_like(log_w, 1 / k)
        case "iwae" | "stl":
            p = q = w
        case "dreg":
            p, q = w, w * w
        case "miwae":
            p = q = _within_groups(log_w, settings.groups)
        case "piwae":
            p, q = w, _within_groups(log_w, settings.groups)
        case "ciwae":
            assert settings.beta is not None
            p = q = settings.beta / k + (1 - settings.beta) * w
        case "renyi":
            assert settings.alpha is not None
            p = q = ((1 - settings.alpha) * log_w).softmax(1)
    return Coefficients(p, q)


def resample(full: Coefficients, settings: Settings, offsets: Tensor) -> Coefficients:
    """Systematic resampling of m samples, with one uniform offset for each example, as [batch, 1].

    A sample is drawn `m * chance` times on average, so `count / (m * chance)` has mean 1 and the gradient is unbiased.
    """
    assert settings.resample is not None
    m = settings.resample
    # PIWAE's encoder uses samples that its decoder all but ignores.
    chance = (full.p + full.q) / 2 if settings.objective == "piwae" else full.p
    cumulative = chance.cumsum(1)
    drawn_so_far = (m * (cumulative / cumulative[:, -1:]) + offsets).floor().clamp(max=m)
    counts = drawn_so_far.diff(dim=1, prepend=torch.zeros_like(offsets))
    scale = torch.where(counts > 0, counts / (m * chance), 0)
    p = full.p * scale
    return Coefficients(p, p if full.q is full.p else full.q * scale)


def surrogate(
    model: Model,
    x: Tensor,
    noise: Noise,
    settings: Settings,
    context: Tensor | None = None,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For each example: a value whose gradient is the estimator, and the true bound L_k, which is what is reported."""
    latents, log_q = model.infer(x, noise, context)
    log_w = model.log_joint(x, latents, context) - log_q
    if settings.k == 1 and not settings.path_only:  # every coefficient is 1
        return log_w.squeeze(1), log_w.detach().squeeze(1)
    weights = coefficients(log_w.detach(), settings)
    if offsets is not None:
        weights = resample(weights, settings, offsets.to(log_w))
    terms = weights.q * log_w
    if weights.p is not weights.q:
        # With h held fixed only the decoder has a gradient, which this tops up from q's weights to p's.
        terms = terms + (weights.p - weights.q) * model.log_joint(x, [h.detach() for h in latents], context)
    if settings.path_only:
        # Cancels the score term in every layer, and keeps the route from a lower sample into the layers above it.
        terms = terms + weights.q * model.log_posterior(x, [h.detach() for h in latents], context)
    return terms.sum(1), log_w.detach().logsumexp(1) - math.log(log_w.shape[1])


def _within_groups(log_w: Tensor, groups: int | None) -> Tensor:
    assert groups is not None
    return log_w.unflatten(1, (groups, -1)).softmax(2).flatten(1) / groups
