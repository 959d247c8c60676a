"""An estimate of log p(x), with what is needed to judge it and to compare it with another."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor

from iwae.base.files import PathLike
from iwae.base.tensorfile import read_tensors, write_tensors
from iwae.data.batches import Batch
from iwae.data.splits import Split
from iwae.data.support import EIGHT_BIT
from iwae.evaluation.weights import curve_points
from iwae.models.model import Model

COLUMNS = ("per_example", "monte_carlo_variance", "ess", "pareto_k")
LOOSE_NATS, LOOSE_SHARE = 0.5, 0.02


@dataclass(frozen=True)
class Scored:
    """Which data an estimate is about."""

    name: str
    binarisation: str
    measure: str  # "probability" or "density": the two cannot be compared
    source_hash: str  # of the examples as stored
    observed_hash: str  # of the values that were scored, after any binarisation
    dimensions: int | None = None  # of an 8-bit image
    given_label: bool = False  # whether it is about p(x | label)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """An estimate of log p(x) in nats, with what is needed to judge it. Tensors have an entry for each example.

    Attributes:
        per_example: The lower bound on log p(x), in the order in which the examples were given.
        samples: Importance samples for each example.
        ess: The effective sample size.
        pareto_k: The shape of the weights' tail. Above about 0.7, the estimate has not converged.
        by_samples: The mean bound from the first 1, 5, 10, ... samples.
    """

    per_example: Tensor
    samples: int
    monte_carlo_variance: Tensor
    ess: Tensor  # effective sample size
    pareto_k: Tensor  # NaN with fewer than 25 samples
    data: Scored
    by_samples: dict[int, float] = field(default_factory=dict)  # the mean bound from the first n samples

    @classmethod
    def from_table(cls, table: Tensor, samples: int, data: Scored) -> "Estimate":
        """Builds an estimate from the rows of `WeightSummary.table`."""
        variance, ess, pareto_k, *bounds = table.T.contiguous()
        by_samples = {count: float(bound.mean()) for count, bound in zip(curve_points(samples), bounds, strict=True)}
        return cls(bounds[-1], samples, variance, ess, pareto_k, data, by_samples)

    def save(self, path: PathLike) -> None:
        header = {"samples": self.samples, "data": asdict(self.data), "by_samples": list(self.by_samples.items())}
        write_tensors(path, "estimate", header, {name: getattr(self, name) for name in COLUMNS})

    @classmethod
    def load(cls, path: PathLike) -> "Estimate":
        header, columns = read_tensors(path, "estimate")
        data, by_samples = Scored(**header["data"]), dict(header["by_samples"])
        return cls(samples=header["samples"], data=data, by_samples=by_samples, **columns)

    @property
    def mean(self) -> float:
        """The bound on log p(x), over all examples. The NLL is minus this."""
        return float(self.per_example.mean())

    @property
    def stderr(self) -> float:
        """The standard error: how far the mean would move with another data set of this size."""
        return standard_error(self.per_example)

    @property
    def mc_stderr(self) -> float:
        """The Monte Carlo error: how far the mean would move with other samples on the same examples."""
        return math.sqrt(float(self.monte_carlo_variance.sum())) / len(self.per_example)

    @property
    def pareto_k_limit(self) -> float:
        """Up to this k-hat, so many samples give a reliable estimate (Vehtari and others, 2024)."""
        return min(1 - 1 / math.log10(max(self.samples, 2)), 0.7)

    @property
    def unreliable_share(self) -> float:
        """The share of examples whose weights have too heavy a tail for their estimate to have converged."""
        return math.nan if self.pareto_k.isnan().all() else float((self.pareto_k > self.pareto_k_limit).double().mean())

    def _last_gain(self) -> tuple[int, float] | None:
        """A tenth of the samples, or just under, and how far the bound has risen since."""
        fewer = max((count for count in self.by_samples if count <= self.samples / 10), default=None)
        return None if fewer is None else (fewer, self.mean - self.by_samples[fewer])

    def warning(self) -> str | None:
        """Returns a warning if the weights are heavy-tailed and the bound still moves much with more samples."""
        fewer, gain = self._last_gain() or (0, 0.0)
        if not self.unreliable_share > 0.5 or gain <= max(LOOSE_NATS, LOOSE_SHARE * abs(self.mean)):
            return None
        return (
            f"The NLL is a loose bound: it fell by {gain:.2f} nats from {fewer:,} to {self.samples:,} samples, and the "
            f"importance weights are heavy-tailed for {self.unreliable_share:.0%} of the examples. Evaluate with "
            f"{10 * self.samples:,} samples (evaluate.samples, or --samples), or with AIS (diagnostics.ais=true)."
        )

    def metrics(self) -> dict[str, Any]:
        """The content of `metrics/test.json`. Figures that cannot be had are left out."""
        figures = {
            "nll": -self.mean,
            "stderr": self.stderr,
            "mc_stderr": self.mc_stderr,
            "ess_median": float(self.ess.median()),
            "pareto_k_median": float(self.pareto_k.nanmedian()),
            "unreliable_share": self.unreliable_share,
        }
        if self.data.dimensions:
            figures["bits_per_dim"] = -self.mean / (self.data.dimensions * math.log(2))
        facts = {"samples": self.samples, "examples": len(self.per_example)}
        facts |= {"given_label": True} if self.data.given_label else {}
        return rounded(figures) | facts | {"data": self.data.name, "binarisation": self.data.binarisation}

    def describe(self, epochs: int | None = None) -> str:
        """One line with the NLL, its errors and what was measured."""
        binarisation = {"none": "not binarised"}.get(self.data.binarisation, f"{self.data.binarisation} binarisation")
        given = " given their labels" * self.data.given_label
        trained = "" if epochs is None else f", after {epochs:,} epochs"
        bits = f", or {self.metrics()['bits_per_dim']:.3f} bits per dimension" if self.data.dimensions else ""
        return (
            f"NLL {-self.mean:.2f} +- {self.stderr:.2f} nats{bits} (Monte Carlo error {self.mc_stderr:.3f}; "
            f"{self.samples:,} samples, {len(self.per_example):,} examples of {self.data.name}{given}, "
            f"{binarisation}{trained})"
        )

    def __repr__(self) -> str:
        return (
            f"Estimate(mean={self.mean:.3f}, stderr={self.stderr:.3f}, mc_stderr={self.mc_stderr:.3f}, "
            f"samples={self.samples}, examples={len(self.per_example)})"
        )


class Witness:
    """Hashes the batches that pass through it."""

    def __init__(self, model: Model, source: Any) -> None:
        self.model, self.source, self.digest = model, source, hashlib.sha256()

    def batches(self, size: int, seed: int) -> Iterator[tuple[Batch, Tensor | None]]:
        for batch, context in self.model.batches(self.source, size, seed):
            self.digest.update(_canonical_bytes(batch.x))
            yield batch, context

    def scored(self) -> Scored:
        observed = source = self.digest.hexdigest()
        schema = self.source.schema if isinstance(self.source, Split) else self.model.schema
        if isinstance(self.source, Split) and self.source.dynamic:
            source = self.source.content_hash()
        dimensions = schema.features if schema.likelihood in EIGHT_BIT else None
        measure, given_label = self.model.likelihood.measure, bool(self.model.schema.classes)
        return Scored(schema.name, schema.binarisation, measure, source, observed, dimensions, given_label)


def standard_error(values: Tensor) -> float:
    return float(values.std()) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 4) + 0.0 for name, value in figures.items() if math.isfinite(value)}


def _canonical_bytes(x: Tensor) -> bytes:
    return x.detach().to("cpu", torch.float32).nan_to_num(math.inf).numpy().tobytes()
