"""Your own code goes in this folder. Try these with:

    dvc exp run -S network.encoder=example:Encoder -S network.decoder=example:Decoder

A constructor receives those of `data`, `features`, `image_shape`, `latent` and `heads` that it names. Any class
or function also receives the values under `own` in params.yaml that it names.
"""

import torch
from torch import Tensor, nn

import iwae


class Encoder(nn.Module):
    def __init__(self, features: int, latent: int) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(features, 400), nn.ReLU(), nn.Linear(400, 2 * latent))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_sigma = self.body(x).chunk(2, dim=1)
        return mean, log_sigma


class Decoder(nn.Module):
    def __init__(self, features: int, latent: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.body = nn.Sequential(nn.Linear(latent, 400), nn.ReLU(), nn.Linear(400, heads * features))

    def forward(self, h: Tensor) -> tuple[Tensor, ...]:
        return self.body(h).chunk(self.heads, dim=1)


class Prior(nn.Module):
    """-S prior=example:Prior"""

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(latent))

    def forward(self) -> torch.distributions.Distribution:
        return torch.distributions.Laplace(0.0, self.log_scale.exp())

    def keep_units(self, keep: Tensor, mean: Tensor) -> None:
        self.log_scale = nn.Parameter(self.log_scale[keep].detach())


def loss(trace: iwae.Trace) -> Tensor:
    """-S objective=example:loss"""
    return -trace.log_weights.mean()


def metrics(model: iwae.Model, data: iwae.Data, share: float = 0.1) -> dict[str, Tensor]:
    """-S evaluate.own=example:metrics -S +own.share=0.05"""
    scores = iwae.log_likelihood(model, data.test.subset(1000), samples=100).per_example
    return {"tail_nll": -scores.quantile(share)}
