"""Measures how much variance `resample=k` adds to a batch's gradient, on trained weights, for each objective.

Resampling keeps the gradient's mean given the samples. So the variance that it adds is the mean squared distance
between the resampled and the exact gradient of the same batch and noise, summed over a network's weights.
"""

import argparse

import numpy as np
import torch
from timing import BATCH, print_header, print_row, trained_model

import iwae
from iwae.kernels.train.binding import EpochKeys, Trainer
from iwae.objectives import OBJECTIVES
from iwae.runs.recipes import RECIPES


def added_variance(model: iwae.Model, data: iwae.Data, objective: str, k: int, batches: int) -> list[float]:
    """Returns the added share of the variance, for the encoders and for the decoders."""
    parameters = dict(model.named_parameters())
    gradients = {name: torch.empty_like(parameter) for name, parameter in parameters.items()}
    settings = (RECIPES["released"].resolve(k=k, objective=objective, resample=draws) for draws in ("all", k))
    trainers = [Trainer(model, data.train, own.model_dump()) for own in settings]

    def gradient(trainer: Trainer, number: int) -> torch.Tensor:
        batch = np.arange(number * BATCH, (number + 1) * BATCH)
        trainer.gradient(parameters, gradients, batch, EpochKeys(1, 2, 3), torch.get_num_threads())
        return torch.cat([own.flatten() for own in gradients.values()])

    total, squares, added = torch.zeros(3, model.count_parameters())
    for number in range(batches):
        exact, resampled = (gradient(trainer, number) for trainer in trainers)
        total, squares, added = total + exact, squares + exact.square(), added + (resampled - exact).square()
    variance = squares - total.square() / batches
    in_encoder = torch.cat([torch.full([own.numel()], "encoders" in name) for name, own in parameters.items()])
    return [float(added[part].sum() / variance[part].sum()) for part in (in_encoder, ~in_encoder)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=100)
    batches, data = parser.parse_args().batches, iwae.load_dataset("mnist")
    print("Per cent added to the variance of the encoders' gradient, and of the decoders'.\n")
    print_header("Layers, k", *OBJECTIVES)
    for layers, k in ((1, 20), (1, 50), (2, 20), (2, 50)):
        shares = [added_variance(trained_model(layers), data, name, k, batches) for name in OBJECTIVES]
        print_row(f"{layers}, {k}", *(f"{100 * encoder:.1f}, {100 * decoder:.1f}" for encoder, decoder in shares))


if __name__ == "__main__":
    main()
