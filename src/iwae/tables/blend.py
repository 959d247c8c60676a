"""The best single value for a gap: the model's expectation, drawn towards a linear fit and towards similar rows.

A softmax weighs them. Its few parameters are fitted on cells that training never saw, so each helps only where it can.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from iwae.tables.space import Space

NEIGHBOURS = 32
STEPS, RATE = 50, 0.15
SHARED_PENALTY, COLUMN_PENALTY = 0.5, 1.5
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}
Weights = dict[str, Tensor]


class Evidence(NamedTuple):
    """What the experts and the neighbours say about some rows. Neighbours' tensors are [rows, neighbours, ...]."""

    experts: Tensor  # [rows, 3, places]: importance sampling, the encoder's guess, and the linear fit
    cells: Tensor  # the neighbours' own, standardised, with their gaps
    known_distances: Tensor  # squared, in each column where both rows have a value
    guessed_distances: Tensor  # in the others
    overlap: Tensor  # the share of columns where both have a value
    coincidence: Tensor  # -log of the chance that so many cells agree, or -inf if any disagrees


class Donors:
    """The rows among which neighbours are sought."""

    def __init__(self, space: Space, rows: Tensor, filled: Tensor) -> None:
        """`filled` are their vectors, with the model's expectations in the gaps."""
        self.space, self.rows, self.filled, self.completed = space, rows, filled, space.cells(filled, standardised=True)
        self.rarity = torch.stack([_rarity(column) for column in rows.T], 1)

    def evidence(self, x: Tensor, experts: Tensor) -> Evidence:
        vectors = self.space.vectors(x)
        filled = vectors.where(~vectors.isnan(), experts[:, :2].mean(1))
        closeness = torch.addmm(-0.5 * self.filled.square().sum(1), filled, self.filled.T)
        nearest = closeness.topk(min(NEIGHBOURS, len(self.rows))).indices
        theirs, completed = self.rows[nearest], self.completed[nearest]
        differences = completed - self.space.cells(filled, standardised=True).unsqueeze(1)
        distances = differences.square().where(~self.space.is_class, 2.0 * (differences != 0))
        both, same = ~(theirs.isnan() | x.isnan().unsqueeze(1)), theirs == x.unsqueeze(1)
        coincidence = (same * self.rarity[nearest]).sum(2).masked_fill((both & ~same).any(2), -math.inf)
        cells = completed.masked_fill(theirs.isnan(), math.nan)
        return Evidence(experts, cells, distances * both, distances * ~both, both.float().mean(2), coincidence)


def first_weights(evidence: Evidence, donors: int) -> Weights:
    columns = evidence.cells.shape[2]
    distances = (evidence.known_distances + evidence.guessed_distances).mean(2)
    weights = {"experts": torch.tensor([[-0.5, 0.0, -0.7]] * 2), "nearby": torch.full([2], -3.0)}  # numbers, classes
    weights |= {"column experts": torch.zeros(columns, 3), "column nearby": torch.zeros(columns)}
    weights["column relevance"] = torch.zeros(columns, columns)  # of the first in finding neighbours for the second
    numbers = {"log guessed": 0.0, "log power": 1.0, "log floor": -0.5, "overlap": 0.0, "twin": -math.log(donors)}
    numbers |= {"log coincidence": -0.7, "log unit": math.log(float(distances[:, :5].median()) + 1e-3)}
    return weights | {name: torch.tensor(value) for name, value in numbers.items()}


def blended(weights: Weights, space: Space, evidence: Evidence) -> Tensor:
    """Vectors for every cell, whether it is a gap or not."""
    of_experts, of_neighbours = _shares(weights, space, evidence)
    vectors, cells = (of_experts[..., space.owners] * evidence.experts).sum(1), evidence.cells.nan_to_num(0.0)
    vectors[:, : len(space.numbers)] += (of_neighbours * cells)[..., space.numbers].sum(1)
    places = space.firsts + cells[..., space.classes].long()
    return vectors.scatter_add(1, places.flatten(1), of_neighbours[..., space.classes].flatten(1))


def fit_weights(space: Space, evidence: Evidence, truth: Tensor, donors: int) -> Weights:
    """Fits the blend to hidden cells. `truth` holds their vectors, and NaN elsewhere."""
    hidden, truth = space.by_column(truth.isfinite().float()).clamp(max=1), truth.nan_to_num(0.0)
    # Each column's errors count in a unit between its spread and the experts' error, as in a mean of relative errors.
    usual = (space.by_column((evidence.experts.mean(1) - truth).square()) * hidden).sum(0) / hidden.sum(0).clamp(min=1)
    importance = hidden / (usual.sqrt() + 0.02)
    start = first_weights(evidence, donors)
    penalties = {name: COLUMN_PENALTY if name.startswith("column") else SHARED_PENALTY for name in start}
    weights = {name: value.clone().requires_grad_() for name, value in start.items()}
    m, v = ([torch.zeros_like(value) for value in start.values()] for _ in range(2))
    counts = [torch.zeros(()) for _ in start]
    for step in range(STEPS):
        with torch.enable_grad():
            loss = (space.by_column((blended(weights, space, evidence) - truth).square()) * importance).sum()
            loss += sum(penalties[name] * (value - start[name]).square().sum() for name, value in weights.items())
            gradients = torch.autograd.grad(loss, list(weights.values()))
        with torch.no_grad():  # the function, because an `Optimizer` first spends a second importing the compiler
            adam(
                list(weights.values()),
                list(gradients),
                m,
                v,
                [],
                counts,
                lr=RATE * min(1, 3 * (1 - step / STEPS)),
                **ADAM,
            )
    return {name: value.detach() for name, value in weights.items()}


def _shares(weights: Weights, space: Space, evidence: Evidence) -> tuple[Tensor, ...]:
    """[rows, experts, columns] and [rows, neighbours, columns]"""
    w, sort = weights, space.is_class.long()
    experts = (w["experts"][sort] + w["column experts"]).T.expand(len(evidence.cells), -1, -1)
    distances = (evidence.known_distances + w["log guessed"].exp() * evidence.guessed_distances) @ w[
        "column relevance"
    ].softmax(0)
    nearby = w["nearby"][sort] + w["column nearby"] + w["overlap"] * (evidence.overlap.unsqueeze(2) - 0.5)
    nearby = nearby - w["log power"].exp() * (distances / w["log unit"].exp() + w["log floor"].exp()).log()
    twin = w["twin"] + w["log coincidence"].exp() * evidence.coincidence.clamp(min=-100)
    neighbours = nearby.logaddexp(twin.unsqueeze(2)).masked_fill(evidence.cells.isnan(), -math.inf)
    return torch.cat([experts, neighbours], 1).softmax(1).split([3, neighbours.shape[1]], 1)


def _rarity(column: Tensor) -> Tensor:
    _, which, counts = column.nan_to_num(math.inf).unique(return_inverse=True, return_counts=True)
    return -(counts[which] / len(column)).log()
