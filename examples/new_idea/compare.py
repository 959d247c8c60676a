"""A new prior and a new objective, each beside the standard one, in pairs and with error bars."""

import sys
from typing import Any

import torch
from torch import distributions, nn

import iwae

EPOCHS, LATENT, K = int(sys.argv[1]) if sys.argv[1:] else 5, 20, 5


class StudentPrior(nn.Module):
    """Each unit learns how heavy its tails are."""

    def __init__(self) -> None:
        super().__init__()
        self.log_freedom = nn.Parameter(torch.full([LATENT], 2.0))

    def forward(self) -> distributions.Distribution:
        return distributions.Independent(distributions.StudentT(2 + self.log_freedom.exp()), 1)


def jackknife(trace: iwae.Trace) -> torch.Tensor:
    """Takes half of the first-order bias out of L_k (after Nowozin, 2018)."""
    log_w = trace.log_weights
    without_each = log_w[:, None].masked_fill(torch.eye(K, dtype=torch.bool), -torch.inf).logsumexp(2).mean(1)
    return -(log_w.logsumexp(1) + 0.5 * (K - 1) * (log_w.logsumexp(1) - without_each)).mean()


def score(prior: Any = "normal", objective: Any = "iwae") -> iwae.Estimate:
    model = iwae.mlp(data, latent=LATENT, prior=prior)
    iwae.fit(model, data, K, EPOCHS, objective=objective, optimizer="adamw", batch_size=100, shuffle=True, lr=2e-3)
    return iwae.log_likelihood(model, data.validation, samples=1000)


data = iwae.load_dataset("mnist")
standard = score()
ideas = {"Student prior": score(prior=StudentPrior()), "jackknife objective": score(objective=jackknife)}

print(f"standard: {standard.describe(EPOCHS)}")
for name, estimate in ideas.items():
    change = iwae.compare(standard, estimate)
    print(f"{name}: NLL {change.nll_change:+.2f} nats, 95% interval {change.low:+.2f} to {change.high:+.2f}")
