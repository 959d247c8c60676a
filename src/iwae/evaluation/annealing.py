"""Annealed importance sampling (Neal 2001) from q(h | x) to the posterior, and BDMC's bounds (Grosse et al. 2015)."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from iwae.base import streams
from iwae.base.errors import IwaeError
from iwae.base.progress import Progress
from iwae.base.validation import check_count
from iwae.data.batches import count_examples
from iwae.data.splits import Split
from iwae.evaluation.estimate import Estimate
from iwae.evaluation.hmc import Point, transition
from iwae.evaluation.likelihood import finite_table
from iwae.evaluation.resuming import Slot
from iwae.evaluation.target import Target, targets_of
from iwae.evaluation.weights import WeightSummary
from iwae.models.model import Model, check_model
from iwae.models.trace import drawn, rng_noise

STEPS, CHAINS, LEAPFROG = 1000, 16, 10
PILOT_STEPS, PILOT_CHAINS, TARGET_ACCEPTANCE = 200, 4, 0.65


class Sandwich(NamedTuple):
    """Bounds on log p(x) that hold on average. The smaller their gap, the closer AIS is to the truth."""

    lower: Estimate
    upper: Estimate

    @property
    def gap(self) -> float:
        return self.upper.mean - self.lower.mean


def ais(
    model: Model, x: Any, *, steps: int = STEPS, chains: int = CHAINS, leapfrog: int = LEAPFROG, seed: int = 0
) -> Estimate:
    """Estimates log p(x) by annealed importance sampling, which is slower and tighter than `log_likelihood`.

    Args:
        model: A trained model.
        x: Examples, as for `log_likelihood`.
        steps: Intermediate distributions. More give a tighter bound.
        chains: Independent runs for each example.
        leapfrog: Leapfrog steps in each move of Hamiltonian Monte Carlo.
        seed: Draws all the noise.

    Returns:
        A stochastic lower bound, in the form that `log_likelihood` returns. Its `samples` are the chains.
    """
    check_model(model)
    targets, witness = targets_of(model, x, seed)
    total = count_examples(witness.source)
    with model.evaluating(), Progress("AIS", total and total * chains * steps, "moves") as progress:
        annealer = Annealer(steps, chains, leapfrog, seed, progress)
        tables = [annealer.run(target, annealer.tune(target)) for target in targets]
    return Estimate.from_table(torch.cat(tables), chains, witness.scored())


def bdmc(
    model: Model,
    examples: int = 40,
    *,
    steps: int = STEPS,
    chains: int = CHAINS,
    leapfrog: int = LEAPFROG,
    seed: int = 0,
) -> Sandwich:
    """Bounds log p(x) from both sides, by bidirectional Monte Carlo on examples that the model simulates.

    Args:
        model: A trained model.
        examples: How many to simulate.
        steps: Intermediate distributions. More give a tighter bound.
        chains: Independent runs for each example.
        leapfrog: Leapfrog steps in each move of Hamiltonian Monte Carlo.
        seed: Draws all the noise.

    Returns:
        `.lower`, `.upper` and the `.gap` between them, which bounds the error of `ais` on such data.
    """
    check_model(model)
    if model.conditional:
        raise IwaeError("BDMC simulates data, which a conditional model cannot do alone. Use iwae.ais.")
    examples, rng = check_count("examples", examples), np.random.default_rng(streams.stream(seed, "simulation"))
    forward, reverse = [], []
    with model.evaluating(), Progress("BDMC", 2 * examples * chains * steps, "moves") as progress:
        annealer = Annealer(steps, chains, leapfrog, seed, progress)
        simulated = model.generate(examples, drawn(rng_noise(rng, examples), model.units, model.like))
        values = model.likelihood.draw(simulated.outputs, rng).squeeze(1)
        x = Split(
            values.cpu(),
            replace(model.schema, name="given examples", binarisation=_as_drawn(model)),
            np.arange(examples),
        )
        targets, witness = targets_of(model, x, seed)
        for target in targets:
            step_sizes = annealer.tune(target)
            forward.append(annealer.run(target, step_sizes))
            exact = target.coordinates_of([h[target.batch.examples] for h in simulated.latents])
            table = annealer.run(target, step_sizes, exact)  # which estimates 1 / p(x)
            table[:, WeightSummary.FIRST_BOUND :] *= -1
            reverse.append(table)
    return Sandwich(
        *(Estimate.from_table(torch.cat(tables), chains, witness.scored()) for tables in (forward, reverse))
    )


@dataclass
class Annealer:
    steps: int
    chains: int
    leapfrog: int
    seed: int
    progress: Progress

    def __post_init__(self) -> None:
        for name in ("steps", "chains", "leapfrog"):
            check_count(name, getattr(self, name))

    def tune(self, target: Target) -> Tensor:
        """Step sizes along the path, as [pilot steps + 1, batch], from a pilot run that is then thrown away.

        Adapting during the run that counts would make a move depend on the chain's past, which biases the estimate.
        """
        chains, steps = range(PILOT_CHAINS), min(PILOT_STEPS, max(self.steps, 40))
        if (slot := Slot()).saved:
            return slot.saved["sizes"].to(target.batch.x)
        point = Point.at(target, target.draw(streams.stream(self.seed, "pilot"), chains))
        sizes = [target.batch.x.new_full([len(target.batch)], 0.3)]
        for step, beta in enumerate(temperatures(steps)[1:]):
            key = streams.stream(self.seed, "pilot", step)
            point, chance = transition(target, point, beta, sizes[-1], self.leapfrog, key, chains)
            sizes.append(sizes[-1] * (0.4 * (chance.mean(1) - TARGET_ACCEPTANCE)).exp())
        slot.keep(lambda: {"sizes": torch.stack(sizes)})
        return torch.stack(sizes)

    def run(self, target: Target, step_sizes: Tensor, exact: Tensor | None = None) -> Tensor:
        """Anneals from q, or back from an `exact` posterior sample. Returns `WeightSummary.table`."""
        summary = WeightSummary(len(target.batch), self.chains)
        for chains in target.chunks(self.chains):
            summary.add(self._anneal(target, step_sizes, exact, chains))
        return finite_table(summary, target.model, target.batch)

    def _anneal(self, target: Target, step_sizes: Tensor, exact: Tensor | None, chains: range) -> Tensor:
        direction, path = (
            ("forward", range(self.steps + 1)) if exact is None else ("reverse", range(self.steps, -1, -1))
        )
        start, betas, slot = target.draw(streams.stream(self.seed, direction), chains), temperatures(self.steps), Slot()
        state = slot.saved or {
            "coordinates": start if exact is None else exact.expand_as(start),
            "log_weight": torch.zeros(start.shape[:2], dtype=torch.float64),
            "done": torch.tensor(0),
        }
        point, log_weight, done = (
            Point.at(target, state["coordinates"].to(start)),
            state["log_weight"],
            int(state["done"]),
        )
        for moves, (before, now) in enumerate(itertools.pairwise(path[done:]), start=done + 1):
            log_weight = log_weight + (betas[now] - betas[before]) * point.log_w.cpu().double()
            size = step_sizes[math.ceil(now / self.steps * (len(step_sizes) - 1))]
            key = streams.stream(self.seed, direction, now)
            point, _ = transition(target, point, betas[now], size, self.leapfrog, key, chains)
            slot.keep({"coordinates": point.coordinates, "log_weight": log_weight, "done": torch.tensor(moves)}.copy)
            self.progress.advance(len(target.batch) * len(chains))
        return log_weight


def _as_drawn(model: Model) -> Any:
    return "fixed" if model.schema.binarisation == "dynamic" else model.schema.binarisation


def temperatures(steps: int) -> list[float]:
    """From 0 to 1, closer together at both ends, where the target changes fastest."""
    curve = torch.linspace(-3, 3, steps + 1, dtype=torch.float64).sigmoid()
    return ((curve - curve[0]) / (curve[-1] - curve[0])).tolist()
