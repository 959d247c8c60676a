"""A GRU reads the text so far. One latent vector for each chunk of characters joins it in predicting the chunk.

With `latent=False` the posterior equals the prior and the decoder ignores h, which leaves a plain GRU language model.
"""

import torch
from torch import Tensor, nn

WIDTH, EMBEDDING, LATENT = 192, 48, 8


class Reader(nn.Module):
    """The context, [batch, characters, WIDTH]. At each position it has seen only what came before."""

    def __init__(self, alphabet: int) -> None:
        super().__init__()
        self.embedding, self.gru = nn.Embedding(alphabet, EMBEDDING), nn.GRU(EMBEDDING, WIDTH, batch_first=True)

    def forward(self, before: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        context, state = self.gru(self.embedding(before), None if state is None else state[None])
        return context, state[0]


class Prior(nn.Module):
    def __init__(self, latent: bool) -> None:
        super().__init__()
        self.latent, self.linear = latent, nn.Linear(WIDTH, 2 * LATENT)

    def forward(self, context: Tensor) -> tuple[Tensor, ...]:
        # Only the first position: the later ones have seen the chunk that h is about to generate.
        return (self.latent * self.linear(context[:, 0])).chunk(2, dim=1)


class Encoder(nn.Module):
    def __init__(self, alphabet: int, latent: bool) -> None:
        super().__init__()
        self.latent, self.embedding = latent, nn.Embedding(alphabet, EMBEDDING)
        self.body = nn.Sequential(nn.Linear(2 * WIDTH + EMBEDDING, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 2 * LATENT))

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, ...]:
        summary = torch.cat([context[:, 0], context.mean(1), self.embedding(x.long()).mean(1)], dim=1)
        return (self.latent * self.body(summary)).chunk(2, dim=1)


class Decoder(nn.Module):
    def __init__(self, alphabet: int, latent: bool) -> None:
        super().__init__()
        self.latent, self.from_h = latent, nn.Linear(LATENT, WIDTH, bias=False)
        self.from_context, self.logits = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, alphabet)

    def forward(self, h: Tensor, context: Tensor) -> Tensor:
        return self.logits((self.from_context(context) + self.latent * self.from_h(h)[:, None]).relu())
