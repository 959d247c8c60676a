"""Densities over one layer of latents. Every tensor here is [batch, k, *units], or broadcasts to it."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributions

from iwae.base import streams
from iwae.base.errors import IwaeError

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
DRAWS_FOR_A_MEAN = 1024  # their error must stay well below the activity of an active unit


def _not_compiled(method: Callable[..., Any]) -> Any:
    """Keeps a flow out of `torch.compile`, whose code for coupling layers corrupts memory with AVX2 in PyTorch 2.13."""

    @functools.wraps(method)
    def call(*arguments: Any) -> Any:
        return (torch.compiler.disable(method) if torch.compiler.is_compiling() else method)(*arguments)

    return call


class Density:
    shape: Sequence[int]  # of one latent
    whitened = True
    """Whether a draw is a smooth function of standard normal noise. If not, the noise only seeds a generator."""

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """h, and its log-density as [batch, k]."""
        raise NotImplementedError

    def log_prob(self, h: Tensor) -> Tensor:
        raise NotImplementedError

    def centre(self) -> Tensor:
        """The mean."""
        raise NotImplementedError

    def coordinates(self, h: Tensor) -> Tensor:
        """Unconstrained values in which a Markov chain can move: the noise, where the density is whitened."""
        raise NotImplementedError

    def at(self, coordinates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """h, its log-density, and the log-density of the coordinates."""
        return *self.draw(coordinates), standard_log_prob(coordinates)


@dataclass
class Normal(Density):
    mean: Tensor
    log_sigma: Tensor

    def __post_init__(self) -> None:
        self.shape = self.mean.shape[2:]

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        h = self.mean.addcmul(self.log_sigma.exp(), noise)
        return h, standard_log_prob(noise) - per_sample(self.log_sigma)

    def log_prob(self, h: Tensor) -> Tensor:
        return standard_log_prob(self.coordinates(h)) - per_sample(self.log_sigma)

    def unit_log_probs(self, h: Tensor) -> Tensor:
        return -0.5 * self.coordinates(h).square() - self.log_sigma - HALF_LOG_2PI

    def centre(self) -> Tensor:
        return self.mean

    def coordinates(self, h: Tensor) -> Tensor:
        return (h - self.mean) * (-self.log_sigma).exp()


@dataclass
class StandardNormal(Density):
    shape: Sequence[int]

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        return noise, standard_log_prob(noise)

    def log_prob(self, h: Tensor) -> Tensor:
        return standard_log_prob(h)

    def unit_log_probs(self, h: Tensor) -> Tensor:
        return -0.5 * h.square() - HALF_LOG_2PI


@dataclass
class Foreign(Density):
    """A `torch.distributions.Distribution`, or anything with `log_prob` and a way to sample."""

    distribution: Any
    shape: Sequence[int]
    batch: int
    k: int
    rows: int  # that the distribution tells apart: 1, batch, or batch * k
    whitened = False

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        seed = hashlib.blake2b(noise.detach().cpu().float().numpy().tobytes(), digest_size=7).digest()
        drawn = self.sample(self.batch * self.k // self.rows, int.from_bytes(seed))
        # On the very tensor that was drawn, because a transform with no inverse may have cached it.
        log_prob = self.distribution.log_prob(drawn)
        return self._ours(drawn, self.shape), self._ours(log_prob, [-1]).sum(2)

    def log_prob(self, h: Tensor) -> Tensor:
        return self._ours(self.distribution.log_prob(self._theirs(h)), [-1]).sum(2)

    def centre(self) -> Tensor:
        try:
            mean = self.distribution.mean
        except (NotImplementedError, AttributeError):
            mean = self.sample(DRAWS_FOR_A_MEAN, 0).mean(0)
        return mean.reshape(self.batch, -1, *self.shape)

    def coordinates(self, h: Tensor) -> Tensor:
        return self._ours(self._onto_support().inv(self._theirs(h)), self.shape)

    def at(self, coordinates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        onto, free = self._onto_support(), self._theirs(coordinates)
        h = self._ours(constrained := onto(free), self.shape)
        log_prob = self.log_prob(h)
        return h, log_prob, log_prob + self._ours(onto.log_abs_det_jacobian(free, constrained), [-1]).sum(2)

    @property
    def reparameterised(self) -> bool:
        return getattr(self.distribution, "has_rsample", hasattr(self.distribution, "rsample"))

    def scores_other_values(self, h: Tensor) -> bool:
        """A flow without an inverse knows the density only of what it has just drawn."""
        try:
            self.log_prob(h.clone())
        except (NotImplementedError, KeyError):
            return False
        return True

    @property
    def support(self) -> Any:
        """None if the distribution declares none."""
        try:
            return self.distribution.support
        except (NotImplementedError, AttributeError):
            return None

    def _onto_support(self) -> distributions.Transform:
        onto = distributions.biject_to(self.support or distributions.constraints.real)
        if tuple(onto.inverse_shape(self.shape)) != tuple(self.shape):
            raise NotImplementedError
        return onto

    def sample(self, count: int, seed: int) -> Tensor:
        with streams.borrowed_globals(seed):
            return (self.distribution.rsample if self.reparameterised else self.distribution.sample)((count,))

    @property
    def _samples_first(self) -> bool:
        return 1 < self.rows < self.batch * self.k

    def _theirs(self, h: Tensor) -> Tensor:
        return h.transpose(0, 1) if self._samples_first else h.flatten(0, 1)

    def _ours(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        if self._samples_first:
            return values.reshape(self.k, self.batch, *shape).transpose(0, 1)
        return values.reshape(self.batch, self.k, *shape)


@dataclass
class Flow(Foreign):
    """A Zuko flow over a normal base. It takes our noise, so that its draws pair up as a normal's do."""

    whitened = True
    PAIRS_FOR_A_MEAN = 16

    @_not_compiled
    def log_prob(self, h: Tensor) -> Tensor:
        return super().log_prob(h)

    @_not_compiled
    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        base = _plain_normal(self.distribution.base)
        z = base.loc + base.scale * self._theirs(noise)
        h, log_determinant = self.distribution.transform.inv.call_and_ladj(z)
        log_base, log_determinant = (self._ours(term, [-1]).sum(2) for term in (base.log_prob(z), log_determinant))
        return self._ours(h, self.shape), log_base - log_determinant

    def centre(self) -> Tensor:
        """Estimates the mean on the same noise for every example, so that a unit that ignores x shows no activity."""
        base = _plain_normal(self.distribution.base)
        noise = torch.randn(self.PAIRS_FOR_A_MEAN, 1, *self.shape, generator=streams.generator(0)).to(base.loc)
        z = base.loc + base.scale * torch.cat([noise, -noise]).expand(-1, self.rows, *self.shape)
        return self.distribution.transform.inv(z).mean(0).reshape(self.batch, -1, *self.shape)

    def coordinates(self, h: Tensor) -> Tensor:
        base = _plain_normal(self.distribution.base)
        return self._ours((self.distribution.transform(self._theirs(h)) - base.loc) / base.scale, self.shape)

    def at(self, coordinates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return Density.at(self, coordinates)


def as_density(value: Any, batch: int, k: int, what: str, shape: Sequence[int] | None = None) -> Density:
    """Wraps what a network returns as a `Density`. A prior, whose `shape` is known, needs no axis for the rows."""
    if (normal := _plain_normal(value)) is not None:
        value = normal.loc, normal.scale.log()
    is_flow = hasattr(value, "rsample_and_log_prob") and _plain_normal(getattr(value, "base", None)) is not None
    pair = isinstance(value, tuple | list) and len(value) == 2 and all(isinstance(part, Tensor) for part in value)
    if pair and value[0].shape == value[1].shape:
        whole = value[0].shape
    elif hasattr(value, "log_prob") and (hasattr(value, "sample") or hasattr(value, "rsample")):
        shaped = value.base if is_flow else value
        whole = (*getattr(shaped, "batch_shape", ()), *getattr(shaped, "event_shape", ()))
    else:
        raise IwaeError(
            f"{what} should be a pair (mean, log_sigma) of tensors of one shape, or a torch Distribution, "
            f"not a {type(value).__name__}."
        )
    if shape is not None and len(whole) <= len(shape):
        rows, shape = 1, tuple(shape if len(whole) < len(shape) else whole)
        value = [part.expand(shape) for part in value] if pair else value
        if not pair and len(whole) < len(shape) and hasattr(value, "expand"):
            value = value.expand((*shape[: len(shape) - len(whole)], *value.batch_shape))
    elif len(whole) > 1 and whole[0] in (1, batch, batch * k):
        rows, shape = whole[0], tuple(whole[1:])
    else:
        raise IwaeError(f"{what} has shape {list(whole)}: it should be [{batch} or {batch * k} rows, units].")
    if pair:
        return Normal(*(full_precision(part).reshape(min(rows, batch), -1, *shape) for part in value))
    return (Flow if is_flow else Foreign)(value, shape, batch, k, rows)


def standard_log_prob(h: Tensor) -> Tensor:
    return -0.5 * per_sample(h * h) - HALF_LOG_2PI * math.prod(h.shape[2:])


def per_sample(values: Tensor) -> Tensor:
    """Sums [batch, k, ...] to [batch, k]."""
    return values.flatten(2).sum(-1)


def full_precision(values: Tensor) -> Tensor:
    """Networks may compute in bfloat16, but densities are summed in float32."""
    return values.float() if values.dtype == torch.bfloat16 else values


def _plain_normal(value: Any) -> Any:
    """The normal distribution inside, if `value` is no more than that."""
    while isinstance(value, distributions.Independent) and type(value).log_prob is distributions.Independent.log_prob:
        value = value.base_dist
    return value if type(value) is distributions.Normal else None
