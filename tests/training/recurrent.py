"""A tiny conditional, recurrent model. Run as a script, it trains: recurrent.py FOLDER [STEP AT WHICH RANK 1 DIES]"""

import os
import signal
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler

import iwae


class Sequences(Dataset):
    """25 items, so that a last batch of one leaves a second process without an example."""

    def __len__(self):
        return 25

    def __getitem__(self, index):
        ids = (torch.arange(5) * index + torch.randint(2, ())) % 3
        return ids[1:], ids[:-1]


class Reader(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.embedding, self.gru = (
            nn.Sequential(nn.Embedding(3, 4), nn.Dropout(dropout)),
            nn.GRU(4, 4, batch_first=True),
        )

    def forward(self, before, state):
        context, state = self.gru(self.embedding(before), None if state is None else state[None])
        return context, state[0]


class Encoder(nn.Linear):
    def forward(self, x, context):
        return super().forward(x + context.mean(1)).chunk(2, dim=1)


class Decoder(nn.Linear):
    def forward(self, h, context):
        return super().forward(context + h.repeat(1, 2)[:, None])


def recurrent_model(data, dropout=0.2):
    torch.manual_seed(0)
    return iwae.custom(data, Encoder(4, 4), Decoder(4, 3), context=Reader(dropout), recurrent=True).double()


def train_with_a_sampler():
    torch.distributed.init_process_group("gloo")
    data = iwae.Data(DataLoader(Sequences(), 4, sampler=DistributedSampler(Sequences())), likelihood="categorical")
    model, seen = recurrent_model(data), []
    model.recurrent, model.context = False, nn.Embedding(3, 4).double()
    model.context.register_forward_pre_hook(lambda module, given: seen.append(len(given[0]) * module.training))
    iwae.fit(model, data, epochs=1)
    print(f"saw {sum(seen)} examples an epoch")


if __name__ == "__main__" and sys.argv[2:] == ["sampler"]:
    train_with_a_sampler()
elif __name__ == "__main__":
    data = iwae.Data(Sequences(), Sequences(), likelihood="categorical")
    model, steps = recurrent_model(data, dropout=0), []

    def die_when_due(module, _):
        steps.extend([None] * module.training)
        if os.environ.get("RANK") == "1" and [str(len(steps))] == sys.argv[2:]:
            os.kill(os.getpid(), signal.SIGKILL)

    model.context.register_forward_pre_hook(die_when_due)
    iwae.fit(model, data, k=3, epochs=3, objective="dreg", batch_size=8, recipe="paper", lr=0.01, folder=sys.argv[1])
