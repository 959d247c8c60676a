"""Learned priors over the top layer. Each is a module whose call gives the density."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from iwae.base.errors import NotPrunable
from iwae.data.batches import ordered_batches
from iwae.data.dataset import Data
from iwae.models.densities import HALF_LOG_2PI, full_precision
from iwae.models.flows import FlowPrior

COMPONENTS, MOST_PSEUDO_INPUTS = 64, 256
PSEUDO_INPUT_VALUES = 2**17  # in all: each step encodes them, so large images get fewer


class GaussianMixture:
    """A learned mixture of diagonal normals.

    Its log-density is two matrix products, where torch's own would hold [rows, components, units].
    """

    batch_shape = ()

    def __init__(self, logits: Tensor, mean: Tensor, log_sigma: Tensor) -> None:
        self.logits, self.means, self.log_sigma = logits, full_precision(mean), full_precision(log_sigma)
        self.event_shape = mean.shape[1:]

    def log_prob(self, h: Tensor) -> Tensor:
        log_sigma = self.log_sigma.clamp(min=-5)  # narrower components would cancel badly in the expanded square
        precision = (-2 * log_sigma).exp()
        constant = (0.5 * self.means.square() * precision + log_sigma + HALF_LOG_2PI).sum(1)
        with torch.autocast(h.device.type, enabled=False):
            terms = h @ (self.means * precision).T - 0.5 * h.square() @ precision.T
        terms = terms + (self.logits.log_softmax(0) - constant)
        return terms.clamp(min=terms.detach().amax(-1, keepdim=True) - 50).logsumexp(-1)  # denormals are slow

    def sample(self, shape: tuple[int, ...]) -> Tensor:
        which = Categorical(logits=self.logits, validate_args=False).sample(shape)
        return torch.normal(self.means[which], self.log_sigma[which].clamp(min=-5).exp())

    def narrowed(self, temperature: float) -> "GaussianMixture":
        return GaussianMixture(self.logits, self.means, (temperature * self.log_sigma.exp()).log())


class MixturePrior(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(COMPONENTS))
        self.mean = nn.Parameter(0.5 * torch.randn(COMPONENTS, latent))
        self.log_sigma = nn.Parameter(torch.full((COMPONENTS, latent), -0.15))

    def forward(self) -> GaussianMixture:
        return GaussianMixture(self.logits, self.mean, self.log_sigma)

    def keep_units(self, keep: Tensor, mean: Tensor) -> None:
        """The marginal of the units that stay."""
        self.mean, self.log_sigma = (nn.Parameter(part.detach()[:, keep]) for part in (self.mean, self.log_sigma))


class VampPrior(nn.Module):
    """The mean of the posteriors of learned pseudo-inputs (Tomczak and Welling, 2018)."""

    def __init__(self, model: Any, data: Data) -> None:
        super().__init__()
        unlabelled = replace(model.schema, classes=None)  # the pseudo-inputs have no class
        batch = next(ordered_batches(data.train, unlabelled, MOST_PSEUDO_INPUTS, seed=0)).to(model.like)
        inputs = model.likelihood.encoder_input(batch.x)
        chosen = inputs[
            torch.arange(min(max(PSEUDO_INPUT_VALUES // inputs[0].numel(), 32), MOST_PSEUDO_INPUTS)) % len(inputs)
        ]
        self.pseudo_inputs = nn.Parameter(chosen + 0.05 * torch.randn_like(chosen))
        self.posterior = model.top_posterior  # a method, so the model's weights are not stored twice

    def forward(self) -> GaussianMixture:
        return GaussianMixture(
            self.pseudo_inputs.new_zeros(len(self.pseudo_inputs)), *self.posterior(self.pseudo_inputs)
        )

    def keep_units(self, keep: Tensor, mean: Tensor) -> None:
        """It shrinks with the encoder."""


PRIORS: dict[str, Callable[[Any, Data], Any]] = {
    "normal": lambda model, data: None,
    "mixture": lambda model, data: MixturePrior(model.shapes[-1][0]),
    "vamp": VampPrior,
    "flow": lambda model, data: FlowPrior(model.shapes[-1][0]),
}


def prior_given(prior: Any, context: Tensor | None) -> Any:
    """Returns the density of a prior, which may be one itself, or give one with or without the context."""
    if prior is None or hasattr(prior, "log_prob"):
        return prior
    if context is None or not inspect.signature(getattr(prior, "forward", prior)).parameters:
        return prior()
    return prior(context)


def keep_prior_units(prior: Any, keep: Tensor, mean: Tensor) -> None:
    if prior is None:
        return
    if not hasattr(prior, "keep_units"):
        raise NotPrunable(f"its prior, {type(prior).__name__}, has no method keep_units(keep, mean)")
    prior.keep_units(keep, mean)
