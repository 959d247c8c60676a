"""Kernel ridge regression of each column on the others, fitted to the table at hand.

A first small fit shows how much each other column matters (Radhakrishnan and others, 2024), and distances are weighted
accordingly. The rows are then divided into neighbourhoods with a fit for each, so the time is linear in the rows.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from iwae.models.chunking import in_chunks
from iwae.tables.space import Space
from iwae.training.threads import one_thread_each

FIRST_ROWS, NEIGHBOURHOOD, FEWEST_ROWS = 500, 1000, 10
MANY_COLUMNS = 40  # from which both fits take half as many rows
MOST_PLACES, MOST_OUTPUTS = 64, 6
RIDGE, WIDTH = 0.03, 5.0  # the kernel's width is in median distances


def kernel_expectations(space: Space, known: Tensor, known_filled: Tensor, x: Tensor, filled: Tensor) -> Tensor:
    """Returns `filled`, the vectors of x with a first guess in each gap, with a regression's guess there instead.

    It learns from the rows `known`, whose vectors are `known_filled`.
    """
    result, centred = filled.clone(), known_filled - known_filled.mean(0)
    scaled, halving = centred / (centred.norm(dim=0) + 1e-6), 1 + (x.shape[1] > MANY_COLUMNS)

    def fill(position: int) -> None:
        rows, gaps = (~known[:, position].isnan()).nonzero()[:, 0], x[:, position].isnan().nonzero()[:, 0]
        own, others = space.places(position), (space.owners != position).nonzero()[:, 0]
        if len(rows) < FEWEST_ROWS or not len(gaps) or not len(others):
            return
        if len(others) > MOST_PLACES:
            others = others[(scaled[:, own].T @ scaled).square().sum(0)[others].topk(MOST_PLACES).indices]
        inputs, queries, y = (
            known_filled[rows[:, None], others],
            filled[gaps[:, None], others],
            centred[rows[:, None], own],
        )
        inputs, queries, some = (
            inputs.clamp(-8, 8),
            queries.clamp(-8, 8),
            slice(None, None, len(rows) * halving // FIRST_ROWS + 1),
        )
        weights = _relevance(inputs[some], y[some])
        inputs, queries = inputs * weights, queries * weights
        width, found = WIDTH * _median_distance(inputs[some]), torch.empty(len(gaps), len(own))
        for near, asked in _neighbourhoods(inputs, queries, NEIGHBOURHOOD // halving):
            found[asked] = _regression(inputs[near], y[near], queries[asked], width)
        result[gaps[:, None], own] = found + known_filled[:, own].mean(0)

    with one_thread_each() as spread:
        list(spread(fill, range(x.shape[1])))
    return space.as_chances(result)


def _regression(inputs: Tensor, y: Tensor, queries: Tensor, width: float) -> Tensor:
    coefficients = _solved(_kernel(torch.cdist(inputs, inputs), width), y - y.mean(0), RIDGE)
    fitted = in_chunks(lambda part: _kernel(torch.cdist(part, inputs), width) @ coefficients, queries, len(inputs))
    return y.mean(0) + fitted


def _relevance(inputs: Tensor, y: Tensor) -> Tensor:
    """Returns a weight for each input, from the root mean square of a first fit's slope along it."""
    if y.shape[1] > MOST_OUTPUTS:
        y = y @ torch.randn(y.shape[1], MOST_OUTPUTS, generator=torch.Generator().manual_seed(0))
    distances = torch.cdist(inputs, inputs)
    kernel = _kernel(distances.clone(), _median_distance(inputs))
    pulls = (kernel / distances).masked_fill_(distances < 0.01, 0)
    coefficients = _solved(kernel, y - y.mean(0), 3 * RIDGE)
    towards = (pulls @ (coefficients[:, :, None] * inputs[:, None]).flatten(1)).unflatten(1, (y.shape[1], -1))
    slopes = towards - (pulls @ coefficients)[:, :, None] * inputs[:, None]
    weights = slopes.square().mean((0, 1)).sqrt() + 1e-6
    return weights / weights.mean()


def _neighbourhoods(inputs: Tensor, queries: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Halves the rows along their widest direction until they are few. Yields each part's rows and queries."""
    parts = [(torch.arange(len(inputs)), torch.arange(len(queries)))]
    while parts:
        rows, asked = parts.pop()
        if len(rows) <= size:
            yield rows, asked
            continue
        centred = inputs[rows] - inputs[rows].mean(0)
        direction = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
        places, order = (inputs[rows] @ direction).sort(stable=True)
        is_first = queries[asked] @ direction < places[(len(rows) + 1) // 2]
        halves = zip(rows[order].chunk(2), (asked[is_first], asked[~is_first]), strict=True)
        parts += [half for half in halves if len(half[1])]


def _kernel(distances: Tensor, width: float) -> Tensor:
    return distances.mul_(-1 / width).clamp_(min=-30).exp_()  # denormals are slow


def _solved(kernel: Tensor, y: Tensor, ridge: float) -> Tensor:
    """Rounding in the distances can leave the kernel short of positive definite. Then the fit is the mean."""
    root, failed = torch.linalg.cholesky_ex(kernel.fill_diagonal_(1 + ridge))
    return torch.zeros_like(y) if failed else torch.cholesky_solve(y, root)


def _median_distance(inputs: Tensor) -> float:
    return float(torch.cdist(inputs[:100], inputs).median()) or 1.0
