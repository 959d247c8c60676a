"""The inference gap, log p(x) - ELBO, split as by Cremer, Li and Duvenaud (2018)."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.progress import Progress
from iwae.base.validation import check_count
from iwae.data.batches import count_examples
from iwae.evaluation.annealing import ais
from iwae.evaluation.estimate import Estimate, rounded, standard_error
from iwae.evaluation.likelihood import Scoring
from iwae.evaluation.resuming import Slot
from iwae.evaluation.target import Target, targets_of
from iwae.models.densities import standard_log_prob
from iwae.models.model import Model, check_model

STEPS, FITTING_SAMPLES, SCORING_SAMPLES, RATE = 1000, 24, 2000, 0.05


@dataclass(frozen=True, eq=False)
class InferenceGap:
    """The parts of log p(x) - ELBO, in nats. The tensors have an entry for each example."""

    log_p: Tensor
    best_elbo: Tensor  # with the posterior shifted and scaled to fit that example alone
    elbo: Tensor  # with the encoder

    @property
    def approximation(self) -> float:
        """What the posterior's form costs."""
        return float((self.log_p - self.best_elbo).mean())

    @property
    def amortisation(self) -> float:
        """What sharing one encoder between all examples costs."""
        return float((self.best_elbo - self.elbo).mean())

    def metrics(self) -> dict[str, float]:
        parts = {"approximation": self.log_p - self.best_elbo, "amortisation": self.best_elbo - self.elbo}
        figures = {"nll": -float(self.log_p.mean()), "gap": self.approximation + self.amortisation}
        for name, part in parts.items():
            figures |= {name: float(part.mean()), f"{name}_stderr": standard_error(part)}
        return rounded(figures) | {"examples": len(self.elbo)}


def inference_gap(
    model: Model, x: Any, log_p: Estimate | None = None, *, steps: int = STEPS, seed: int = 0
) -> InferenceGap:
    """Splits log p(x) - ELBO into the part from the posterior's form and the part from sharing one encoder.

    Args:
        model: A trained model.
        x: Examples, as for `log_likelihood`.
        log_p: An estimate for the same examples and seed. By default, the better of AIS and L_5000.
        steps: For optimising each example's own posterior.
        seed: Draws all the noise.

    Returns:
        `.approximation` and `.amortisation`, in nats.
    """
    check_model(model)
    steps = check_count("steps", steps)
    if log_p is None:
        log_p = max(ais(model, x, seed=seed), Scoring(model, x, 5000, seed).run(), key=lambda estimate: estimate.mean)
    targets, witness = targets_of(model, x, seed)
    total, best, amortised = count_examples(witness.source), [], []
    with model.evaluating(), Progress("Local posteriors", total and total * steps, "steps") as progress:
        for target in targets:
            correction = _fit_locally(target, steps, seed, progress)
            best.append(_scored_elbo(target, correction, seed))
            amortised.append(_scored_elbo(target, torch.zeros_like(correction), seed))
    if witness.scored().observed_hash != log_p.data.observed_hash:
        raise IwaeError("log_p was estimated on other examples, or with another seed. Use the same for both.")
    return InferenceGap(log_p.per_example, torch.cat(best), torch.cat(amortised))


def _elbo_terms(target: Target, correction: Tensor, drawn: Tensor) -> Tensor:
    """Shifting and scaling the encoder's noise reaches every diagonal Gaussian, and starts from the encoder's own."""
    shift, log_scale = correction
    log_w, log_q = target.at(shift + log_scale.exp() * drawn)
    with torch.no_grad():
        log_q_drawn = standard_log_prob(drawn) if target.whitened else target.at(drawn)[1]
    return log_w + log_q - log_q_drawn + log_scale.sum(2)


def _fit_locally(target: Target, steps: int, seed: int, progress: Progress) -> Tensor:
    correction = target.batch.x.new_zeros(2, len(target.batch), 1, sum(target.sizes), requires_grad=True)
    optimizer, slot = torch.optim.Adam([correction]), Slot()
    if slot.saved:
        correction.detach().copy_(slot.saved.pop("correction"))
        optimizer.load_state_dict(optimizer.state_dict() | {"state": {0: slot.saved}})
    for step in range(int(slot.saved.get("step", 0)), steps):
        optimizer.param_groups[0]["lr"] = RATE * (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.zero_grad()
        for samples in target.chunks(FITTING_SAMPLES):
            with torch.enable_grad():
                drawn = target.draw(streams.stream(seed, "local posterior", step), samples)
                (-_elbo_terms(target, correction, drawn).sum() / FITTING_SAMPLES).backward(inputs=[correction])
        optimizer.step()
        slot.keep(lambda: {"correction": correction, **optimizer.state[correction]})
        progress.advance(len(target.batch))
    return correction.detach()


def _scored_elbo(target: Target, correction: Tensor, seed: int) -> Tensor:
    """Returns the ELBO on fresh noise, which is the same for both posteriors."""
    chunks = (target.draw(streams.stream(seed, "elbo"), samples) for samples in target.chunks(SCORING_SAMPLES))
    sums = [_elbo_terms(target, correction, drawn).cpu().double().sum(1) for drawn in chunks]
    return torch.stack(sums).sum(0) / SCORING_SAMPLES
