"""Observation models p(x | h): each turns a decoder's outputs into log-probabilities in the data's own units.

A NaN in x is a missing cell. The encoder sees a neutral value there, and the likelihood leaves it out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwae.base import streams
from iwae.base.devices import is_traced
from iwae.base.errors import IwaeError
from iwae.data.schema import Schema
from iwae.data.splits import Split
from iwae.data.support import SUPPORTS
from iwae.models.densities import HALF_LOG_2PI, per_sample

Outputs = Sequence[Tensor]
"""One [batch, k, *shape of x] tensor for each of the likelihood's heads."""

CELLS_AT_ONCE = 2**20
OPTIONAL_STATISTICS = ("centre", "drawing_scale")


class BaseLikelihood(nn.Module):
    name: ClassVar[str]
    takes: ClassVar[str]  # the likelihood as for which the data are prepared
    heads: ClassVar[tuple[str, ...]]
    measure = "probability"  # NLLs of different measures cannot be compared
    shaped_like_x = True  # whether each head has one value for each cell
    starts_at_best = False  # whether `start` gives the best parameters for independent columns
    shades: tuple[float, float] | None = None  # the values that pictures show as black and as white
    centre: Tensor | None

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            cls.name = cls.takes = name

    def size_for(self, schema: Schema) -> None:
        """Features are None for data that are not held in memory, from which no statistics are taken."""
        self.inputs = schema.features or 0  # of the encoder
        self.widths = [self.inputs] * len(self.heads)  # of the heads
        for name in OPTIONAL_STATISTICS:
            self.register_buffer(name, None)

    def adapt(self, train: Split) -> None:
        """Takes statistics from the training rows."""

    def centre_on(self, train: Split) -> None:
        """Centres the encoder's input, since the built-in networks saturate on values far from zero."""

    def start(self, train: Split) -> Tensor:
        """The first head's initial bias."""
        return torch.zeros(self.widths[0])

    def take_statistics(self, stored: Mapping[str, Tensor], like: Tensor) -> None:
        """Takes the statistics that stored weights were trained with, before those are loaded."""
        for name in OPTIONAL_STATISTICS:
            value = stored.get(f"likelihood.{name}")
            setattr(self, name, None if value is None else value.to(like, copy=True))

    def deviations(self, x: Tensor) -> Tensor:
        """How far each cell lies from its column's mean, in standard deviations, where those are known."""
        return torch.zeros_like(x)

    def encoder_input(self, x: Tensor) -> Tensor:
        return x.nan_to_num(0.0)

    def log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        """Returns log p(x | h) as [batch, k]."""
        x = x.unsqueeze(1)
        if x.is_cpu and not is_traced(x) and not math.isnan(x.sum()):  # elsewhere, looking would wait
            return per_sample(self.cell_log_prob(outputs, x))
        return per_sample(self.present_log_probs(outputs, x))

    def present_log_probs(self, outputs: Outputs, x: Tensor) -> Tensor:
        """Returns the log-probability of each cell of x, which is [batch, 1, ...], and 0 for a missing one."""
        missing = x.isnan()
        return self.cell_log_prob(outputs, x.masked_fill(missing, 0)).masked_fill(missing, 0)

    def check(self, x: Tensor, columns: Sequence[str] | None = None, rows: Any = None) -> None:
        """Refuses values outside the support. `rows` are the examples' positions in their source."""
        x, support = x.reshape(len(x), -1), SUPPORTS[self.takes]
        outside = ~(support.holds(x) | x.isnan())
        if outside.any():
            row, column = outside.nonzero()[0].tolist()
            where = repr(columns[column]) if columns else column + 1
            raise IwaeError(
                f"Example {(row if rows is None else rows[row]) + 1}, column {where}, holds {x[row, column].item():g}, "
                f"but the {self.name} likelihood takes only {support.words}. "
                "Correct the value, or use a likelihood that suits the data."
            )

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        raise NotImplementedError

    def mean(self, outputs: Outputs) -> Tensor:
        raise NotImplementedError

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        raise NotImplementedError


class Bernoulli(BaseLikelihood, name="bernoulli"):
    heads = ("logits",)
    starts_at_best, shades = True, (0, 1)

    def centre_on(self, train: Split) -> None:
        if _first_rows(train).float().nanmean() > train.full_scale / 2:
            self.centre = torch.ones(())

    def encoder_input(self, x: Tensor) -> Tensor:
        return (x if self.centre is None else 1 - x).nan_to_num(0.0)

    def start(self, train: Split) -> Tensor:
        return (column_moments(train.values)[0] / train.full_scale).logit(eps=0.001).float()

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        return F.logsigmoid(outputs[0] * (2 * x - 1))

    def mean(self, outputs: Outputs) -> Tensor:
        return outputs[0].sigmoid()

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mean = self.mean(outputs)
        return _like(rng.random(mean.shape) < _array(mean), mean)


class Standardised(BaseLikelihood):
    """Keeps each column's shift and scale, which travel in the checkpoint."""

    shift: Tensor
    scale: Tensor

    def size_for(self, schema: Schema) -> None:
        super().size_for(schema)
        self.register_buffer("shift", torch.zeros(schema.features or 1))
        self.register_buffer("scale", torch.ones(schema.features or 1))

    def transform(self, x: Tensor) -> Tensor:
        return x

    def adapt(self, train: Split) -> None:
        mean, deviation = column_moments(train.values, lambda x: self.transform(x / train.full_scale))
        self.shift.copy_(mean)
        self.scale.copy_(torch.where(deviation.float() > 0, deviation, 1.0))

    def deviations(self, x: Tensor) -> Tensor:
        return Standardised.encoder_input(self, x).abs() if self.inputs else torch.zeros_like(x)

    def encoder_input(self, x: Tensor) -> Tensor:
        return ((self.transform(x) - self.shift) / self.scale).nan_to_num(0.0)


class Gaussian(Standardised, name="gaussian"):
    heads = ("mean", "log_sigma")
    measure = "density"
    MIN_SIGMA = 0.01  # In standard deviations of the column. Without it, a constant column's density has no bound.

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        sigma = outputs[1].exp() + self.MIN_SIGMA
        z = ((x - self.shift) / self.scale - outputs[0]) / sigma
        return -0.5 * z * z - sigma.log() - (self.scale.log() + HALF_LOG_2PI)

    def mean(self, outputs: Outputs) -> Tensor:
        return self.shift + self.scale * outputs[0]

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mean = self.mean(outputs)
        return mean + self.scale * (outputs[1].exp() + self.MIN_SIGMA) * _like(rng.standard_normal(mean.shape), mean)


class Discretised(BaseLikelihood, name="discretised"):
    """A logistic distribution cut into 256 levels. The two end levels take the tails."""

    heads: ClassVar[tuple[str, ...]] = ("mean", "log_scale")
    shades = 0, 255
    CENTRE, SPREAD = 127.5, 64.0
    drawing_scale: Tensor | None

    def centre_on(self, train: Split) -> None:
        self.centre, some = column_moments(train.values)[0].float(), _first_rows(train)
        if ((some == 0) | (some == 255)).float().mean() > 0.6:
            self.drawing_scale = torch.tensor(200.0)

    def start(self, train: Split) -> Tensor:
        if self.drawing_scale is not None:
            return (column_moments(train.values)[0] / 255).logit(eps=0.001).float()
        return ((column_moments(train.values)[0] - self.CENTRE) / self.SPREAD).float()

    def encoder_input(self, x: Tensor) -> Tensor:
        if self.centre is None:
            return ((x - self.CENTRE) / self.SPREAD).nan_to_num(0.0)
        return ((x - self.centre) / 255).nan_to_num(0.0)

    def _location_and_scale(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        """In levels. Outputs of zero give mid-grey with a scale of 16."""
        stretch = outputs[1].clamp(max=20).exp()  # one wild sample would overflow, and make every gradient NaN
        if self.drawing_scale is not None:
            # Nearly all of a drawing is in the two tails. In units of a wide scale, the location is their logit.
            scale = self.drawing_scale * stretch + 0.02
            return self.CENTRE + (self.SPREAD + scale) * outputs[0], scale
        return self.CENTRE + self.SPREAD * outputs[0], 16 * stretch + 0.02

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        location, scale = self._location_and_scale(outputs)
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which does not cancel in the tails.
        below = F.logsigmoid((x + 0.5 - location) / scale) * (x < 255)
        above = F.logsigmoid((location - x + 0.5) / scale) * (x > 0)
        return below + above + (-torch.expm1(-1 / scale)).log() * ((x > 0) & (x < 255))

    def mean(self, outputs: Outputs) -> Tensor:
        """The location, clipped to the levels: strictly the median."""
        return self._location_and_scale(outputs)[0].clamp(0, 255)

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        location, scale = self._location_and_scale(outputs)
        return (location + scale * _like(rng.logistic(size=location.shape), location)).round().clamp(0, 255)


class NegativeBinomial(Standardised, name="negative_binomial"):
    """Counts with mean mu and variance mu + mu^2 / r. The encoder sees standardised log(1 + x)."""

    heads = ("log_mean", "log_dispersion")

    def transform(self, x: Tensor) -> Tensor:
        return x.log1p()

    def start(self, train: Split) -> Tensor:
        return column_moments(train.values)[0].clamp(min=0.001).log().float()

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        # In float64, because the log-gamma terms of large counts nearly cancel. Apple's GPUs have none.
        where = "cpu" if x.device.type == "mps" else x.device
        log_mu, log_r, x = (part.to(where).double() for part in (outputs[0], outputs[1].clamp(-20, 20), x))
        r = log_r.exp()
        ways = torch.lgamma(x + r) - torch.lgamma(r) - torch.lgamma(x + 1)
        return (ways + r * F.logsigmoid(log_r - log_mu) + x * F.logsigmoid(log_mu - log_r)).to(outputs[0])

    def mean(self, outputs: Outputs) -> Tensor:
        return outputs[0].exp()

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        mu, r = _array(outputs[0].exp()), _array(outputs[1].clamp(-20, 20).exp())
        return _like(rng.poisson(rng.gamma(r, mu / r)), outputs[0])


class Categorical(BaseLikelihood, name="categorical"):
    """x holds class numbers. The logits have one more axis than x, the last, over the classes."""

    heads = ("logits",)
    shaped_like_x = False

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        logits = outputs[0]
        if x.is_cpu and x.max() >= logits.shape[-1]:
            raise IwaeError(f"The data hold class {int(x.max())}, but the decoder gives {logits.shape[-1]} logits.")
        return logits.log_softmax(-1).gather(-1, x.long().expand(logits.shape[:-1]).unsqueeze(-1)).squeeze(-1)

    def mean(self, outputs: Outputs) -> Tensor:
        """The probability of each class."""
        return outputs[0].softmax(-1)

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        return (outputs[0] + _like(rng.gumbel(size=outputs[0].shape), outputs[0])).argmax(-1).to(outputs[0].dtype)


class Likelihood(Standardised):
    """Subclass it for a likelihood of your own: name the decoder's `heads`, and write `distribution`.

    `self.shift` and `self.scale` hold each column's mean and standard deviation in the training data.
    """

    takes = "gaussian"
    """The data are prepared as for this built-in likelihood: `gaussian` allows any finite numbers."""
    measure = ""
    """`probability` or `density`. By default, that of the likelihood named by `takes`."""

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    def distribution(self, *outputs: Tensor) -> torch.distributions.Distribution:
        """Returns the distribution of single cells, in the data's units. Each output is [batch, k, *shape of x]."""
        raise NotImplementedError

    def size_for(self, schema: Schema) -> None:
        super().size_for(schema)
        self.measure = self.measure or ("density" if self.takes == "gaussian" else "probability")
        self.shades = {"bernoulli": Bernoulli.shades, "discretised": Discretised.shades}.get(self.takes)

    def encoder_input(self, x: Tensor) -> Tensor:
        return x.nan_to_num(0.0) if self.takes == "bernoulli" else super().encoder_input(x)

    def deviations(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x) if self.shades else super().deviations(x)

    def present_log_probs(self, outputs: Outputs, x: Tensor) -> Tensor:
        """A missing cell stands at a value that the distribution is sure to take."""
        missing = x.isnan()
        stand_in = self.shift if self.takes == "gaussian" else torch.zeros_like(self.shift)
        return self.cell_log_prob(outputs, torch.where(missing, stand_in, x)).masked_fill(missing, 0)

    def cell_log_prob(self, outputs: Outputs, x: Tensor) -> Tensor:
        log_prob = self.distribution(*outputs).log_prob(x)
        return log_prob if log_prob.ndim > 2 else log_prob.unsqueeze(2)

    def mean(self, outputs: Outputs) -> Tensor:
        return self.distribution(*outputs).mean

    def draw(self, outputs: Outputs, rng: np.random.Generator) -> Tensor:
        with streams.borrowed_globals(int(rng.integers(2**62))):
            return self.distribution(*outputs).sample()


def column_moments(values: Tensor, transform: Callable[[Tensor], Tensor] = lambda x: x) -> tuple[Tensor, Tensor]:
    """Each column's mean and standard deviation over the cells that are present, without a full float64 copy."""
    parts = values.split(math.ceil(CELLS_AT_ONCE / values.shape[1]))
    count, total, squares = torch.zeros(3, values.shape[1], dtype=torch.float64)
    for part in parts:
        count += (~part.isnan()).sum(0)
        total += transform(part.double()).nansum(0)
    mean = total / count.clamp(min=1)
    for part in parts:
        squares += (transform(part.double()) - mean).square().nansum(0)
    return mean, (squares / count.clamp(min=1)).sqrt()


def _first_rows(train: Split) -> Tensor:
    return train.values[: min(1000, math.ceil(16 * CELLS_AT_ONCE / train.shape[1]))]


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().double().numpy()


def _like(values: np.ndarray, other: Tensor) -> Tensor:
    return torch.from_numpy(values).to(other)
