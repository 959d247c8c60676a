"""Several models of one shape as one model, whose every matrix product is batched over them."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from iwae.kernels.common.choice import alteration
from iwae.models.chain import Chain
from iwae.models.model import Model

LIBRARY = ("iwae.models.", "torch.nn.modules.")


def is_plain(model: Model) -> bool:
    """Whether a step depends only on the weights and the batch: no user's code, and no randomness of its own."""
    return (
        model.architecture["kind"] != "custom"
        and None not in model.units
        and alteration(model) is None
        and all(type(module).__module__.startswith(LIBRARY) for module in model.modules())
        and not any(getattr(module, "p", 0) or hasattr(module, "track_running_stats") for module in model.modules())
    )


def can_be_packed(model: Model) -> bool:
    """Of a plain model: whether each row meets weights only in linear layers."""
    linear = [module for module in model.modules() if type(module) is nn.Linear]
    return (
        type(model) is Chain
        and model.prior is None
        and all(layer.bias is not None for layer in linear)
        and [parameter.requires_grad for parameter in model.parameters()] == [True] * 2 * len(linear)
    )


class PackedLinear(nn.Module):
    """Its input holds equally many rows for each layer, one layer's after another's."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(layer.weight for layer in layers)
        self.biases = nn.ParameterList(layer.bias for layer in layers)

    def forward(self, rows: Tensor) -> Tensor:
        weights, biases = torch.stack(list(self.weights)), torch.stack(list(self.biases))
        # Transposed, so that each weight's gradient comes out in the weight's own layout, and needs no copy.
        columns = rows.unflatten(0, (len(weights), -1)).mT
        return torch.baddbmm(biases.unsqueeze(2), weights, columns).mT.flatten(0, 1)


def packed(models: Sequence[Model]) -> Model:
    """It computes with the models' own parameters, so each keeps its gradients, optimiser and checkpoint."""
    if len(models) == 1:
        return models[0]
    replacements = {
        id(layers[0]): PackedLinear(layers)
        for layers in zip(*(model.modules() for model in models), strict=True)
        if type(layers[0]) is nn.Linear
    }
    return copy.deepcopy(models[0], replacements)
