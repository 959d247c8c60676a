"""The best single value for a gap: a blend of the model's expectation, two regressions and similar rows.

A softmax weighs them. Its few parameters are fitted on cells that training never saw, so each helps only where it can.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from iwae.tables.space import Space
from iwae.training.optimizers.fused_adam import CpuAdam

NEIGHBOURS = 64
STEPS, RATE = 30, 0.25
SHARED_PENALTY, COLUMN_PENALTY = 0.5, 4.0
ADAM = {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
Weights = dict[str, Tensor]


class Evidence(NamedTuple):
    """What the experts and the neighbours say about some rows. Neighbours' tensors are [rows, neighbours, ...]."""

    experts: Tensor  # [rows, 3, places]: the kernel regression, the model, and the linear fit
    cells: Tensor  # the neighbours' own, standardised, with their gaps
    distances: Tensor  # squared: in each column where both rows have a value, and then in each where one is guessed
    overlap: Tensor  # the share of columns where both have a value
    coincidence: Tensor  # -log of the chance that so many cells agree, or -inf if any disagrees


class Donors:
    """The rows among which neighbours are sought."""

    def __init__(self, space: Space, rows: Tensor, filled: Tensor, neighbours: int = NEIGHBOURS) -> None:
        """`filled` are their vectors, with the model's expectations in the gaps."""
        self.space, self.rows, self.filled, self.completed = space, rows, filled, space.cells(filled, standardised=True)
        self.neighbours = min(neighbours, len(rows))
        self.rarity = torch.stack([_rarity(column) for column in rows.T], 1)

    def evidence(self, x: Tensor, experts: Tensor) -> Evidence:
        vectors = self.space.vectors(x)
        filled = vectors.where(~vectors.isnan(), experts[:, :2].mean(1))
        closeness = torch.addmm(-0.5 * self.filled.square().sum(1), filled, self.filled.T)
        nearest = closeness.topk(self.neighbours).indices
        theirs, completed = self.rows[nearest], self.completed[nearest]
        differences = completed - self.space.cells(filled, standardised=True).unsqueeze(1)
        distances = differences.square().where(~self.space.is_class, 2.0 * (differences != 0))
        both, same = ~(theirs.isnan() | x.isnan().unsqueeze(1)), theirs == x.unsqueeze(1)
        coincidence = (same * self.rarity[nearest]).sum(2).masked_fill((both & ~same).any(2), -math.inf)
        cells = completed.masked_fill(theirs.isnan(), math.nan)
        distances = torch.cat([distances * both, distances * ~both], 2)
        return Evidence(experts, cells, distances, both.float().mean(2), coincidence)


def first_weights(evidence: Evidence, donors: int) -> Weights:
    columns = evidence.cells.shape[2]
    distances = evidence.distances.sum(2) / columns
    weights = {"experts": torch.tensor([[0.6, 0.0, -0.3]] * 2), "nearby": torch.full([2], -3.0)}  # numbers, classes
    weights |= {"column experts": torch.zeros(columns, 3), "column nearby": torch.zeros(columns)}
    weights["column relevance"] = torch.zeros(columns, columns)  # of the first in finding neighbours for the second
    numbers = {"log guessed": 0.0, "log power": 1.0, "log floor": -0.5, "overlap": 0.0, "twin": -math.log(donors)}
    numbers |= {"log coincidence": -0.7, "log unit": math.log(float(distances[:, :5].median()) + 1e-3)}
    return weights | {name: torch.tensor(value) for name, value in numbers.items()}


def blended(weights: Weights, space: Space, evidence: Evidence, wanted: Tensor) -> Tensor:
    """Returns vectors for the cells that `wanted` marks, and zeros for the others."""
    rows, columns = wanted.nonzero().T
    of_experts, of_neighbours = _shares(weights, space, evidence, rows, columns)
    dense = of_experts.new_zeros(*wanted.shape, of_experts.shape[1]).index_put((rows, columns), of_experts)
    vectors = (dense[:, space.owners].mT * evidence.experts).sum(1)
    # A neighbour adds its number to the column's one place, or its share to the place of its class.
    cells, is_class = evidence.cells[rows, :, columns].nan_to_num(0.0), space.is_class[columns, None]
    places = (rows * len(space.owners) + space.starts[columns])[:, None] + cells.long() * is_class
    return (
        vectors.flatten()
        .scatter_add(0, places.flatten(), (of_neighbours * cells.where(~is_class, 1)).flatten())
        .view_as(vectors)
    )


def fit_weights(space: Space, evidence: Evidence, truth: Tensor, donors: int) -> Weights:
    """Fits the blend to hidden cells. `truth` holds their vectors, and NaN elsewhere."""
    hidden, truth = space.by_column(truth.isfinite().float()).clamp(max=1), truth.nan_to_num(0.0)
    # Each column's errors count in a unit between its spread and the experts' error, as in a mean of relative errors.
    usual = (space.by_column((evidence.experts.mean(1) - truth).square()) * hidden).sum(0) / hidden.sum(0).clamp(min=1)
    importance = hidden / (usual.sqrt() + 0.02)
    start = first_weights(evidence, donors)
    penalties = {name: COLUMN_PENALTY if name.startswith("column") else SHARED_PENALTY for name in start}
    weights = {name: value.clone().requires_grad_() for name, value in start.items()}
    theta = list(weights.values())
    adam = CpuAdam(theta, list(map(torch.zeros_like, theta)), list(map(torch.zeros_like, theta)), 0, decoupled=False)
    for step in range(STEPS):
        with torch.enable_grad():
            errors = space.by_column((blended(weights, space, evidence, hidden > 0) - truth).square())
            prior = sum(penalties[name] * (value - start[name]).square().sum() for name, value in weights.items())
            gradients = torch.autograd.grad((errors * importance).sum() + prior, theta)
        for value, gradient in zip(theta, gradients, strict=True):
            value.grad = gradient.contiguous()
        adam.param_groups[0].update(ADAM, lr=RATE * min(1, 3 * (1 - step / STEPS)))
        adam.step()
    return {name: value.detach() for name, value in weights.items()}


def _shares(weights: Weights, space: Space, evidence: Evidence, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    """For the cell in each of these rows and columns: [cells, experts] and [cells, neighbours]"""
    w, sort = weights, space.is_class.long()
    experts, relevance = (w["experts"][sort] + w["column experts"])[columns], w["column relevance"].softmax(0)
    distances = (evidence.distances @ torch.cat([relevance, w["log guessed"].exp() * relevance]))[rows, :, columns]
    nearby = (w["nearby"][sort] + w["column nearby"])[columns, None] + w["overlap"] * (evidence.overlap[rows] - 0.5)
    nearby = nearby - w["log power"].exp() * (distances / w["log unit"].exp() + w["log floor"].exp()).log()
    twin = w["twin"] + w["log coincidence"].exp() * evidence.coincidence[rows].clamp(min=-100)
    neighbours = nearby.logaddexp(twin.maximum(nearby.detach() - 30))  # denormals are slow
    neighbours = neighbours.masked_fill(evidence.cells[rows, :, columns].isnan(), -math.inf)
    return torch.cat([experts, neighbours], 1).softmax(1).split([experts.shape[1], neighbours.shape[1]], 1)


def _rarity(column: Tensor) -> Tensor:
    _, which, counts = column.nan_to_num(math.inf).unique(return_inverse=True, return_counts=True)
    return -(counts[which] / len(column)).log()
