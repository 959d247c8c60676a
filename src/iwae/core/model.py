"""The model: a chain of encoders q_i(h_i | h_(i-1)) and of decoders p_i(h_(i-1) | h_i), with h_0 = x."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from iwae.core import streams
from iwae.core.batches import ordered_batches
from iwae.core.data import Description, Split
from iwae.core.errors import IwaeError
from iwae.core.likelihoods import Likelihood, Outputs
from iwae.core.normal import Normal, standard_log_prob
from iwae.core.validation import check_count

Noise = Callable[[int, Any], Tensor]
"""(layer, unit indices) -> [batch, k, units]"""


class Model(nn.Module):
    """Built by `mlp`, `conv` or `custom`. Latents are lists with one [batch, k, *units] tensor for each layer."""

    def __init__(
        self,
        encoders: Sequence[nn.Module],
        decoders: Sequence[nn.Module],
        likelihood: Likelihood,
        description: Description,
        architecture: dict[str, Any],
        units: list[list[int] | None],
        prior: nn.Module | None = None,
        context: nn.Module | None = None,
        recurrent: bool = False,
    ) -> None:
        super().__init__()
        self.encoders, self.decoders = nn.ModuleList(encoders), nn.ModuleList(decoders)
        self.likelihood, self.prior, self.context, self.recurrent = likelihood, prior, context, recurrent
        self.description, self.architecture = description, architecture
        # The original index of each unit that pruning has kept. None for a layer that is not a flat vector.
        self.units = units

    def infer(self, x: Tensor, noise: Noise, context: Tensor | None = None) -> tuple[list[Tensor], Tensor]:
        """Draws h ~ q(h | x), and returns it with log q(h | x)."""
        latents, log_q = [], []
        below = self.likelihood.encoder_input(x).unsqueeze(1)  # one row for each example: x is encoded once
        for layer, units in enumerate(self.units):
            q = self.posterior(layer, below, context)
            shape = q.mean.shape[2:]
            epsilon = noise(layer, np.arange(math.prod(shape)) if units is None else units)
            below, log_q_layer = q.draw(epsilon.to(q.mean).reshape(len(x), -1, *shape))
            latents.append(below)
            log_q.append(log_q_layer)
        return latents, sum(log_q[1:], log_q[0])

    def weigh(self, x: Tensor, noise: Noise, context: Tensor | None = None) -> Tensor:
        """log w for draws from q: [batch, k]"""
        latents, log_q = self.infer(x, noise, context)
        return self.log_joint(x, latents, context) - log_q

    def log_joint(self, x: Tensor, latents: Sequence[Tensor], context: Tensor | None = None) -> Tensor:
        """log p(x, h): [batch, k]"""
        return self.log_prior(latents, context) + self.log_conditional(x, latents[0], context)

    def log_conditional(self, x: Tensor, h1: Tensor, context: Tensor | None = None) -> Tensor:
        """log p(x | h_1)"""
        return self.likelihood.log_prob(self.decode(h1, context, x.shape[1:]), x)

    def log_prior(self, latents: Sequence[Tensor], context: Tensor | None = None) -> Tensor:
        """log p(h)"""
        top = latents[-1]
        log_p = standard_log_prob(top) if self.prior is None else self._conditional_prior(context).log_prob(top)
        for layer in range(1, len(latents)):
            log_p = log_p + _normal(self.decoders[layer], latents[layer], context).log_prob(latents[layer - 1])
        return log_p

    def log_posterior(self, x: Tensor, latents: Sequence[Tensor], context: Tensor | None = None) -> Tensor:
        """log q(h | x) at given latents."""
        inputs = [self.likelihood.encoder_input(x).unsqueeze(1), *latents]
        terms = [self.posterior(layer, inputs[layer], context).log_prob(h) for layer, h in enumerate(latents)]
        return sum(terms[1:], terms[0])

    def posterior(self, layer: int, below: Tensor, context: Tensor | None = None) -> Normal:
        return _normal(self.encoders[layer], below, context)

    def decode(self, h1: Tensor, context: Tensor | None = None, shape: Sequence[int] | None = None) -> Outputs:
        """The likelihood's parameters. `shape` is that of one example."""
        outputs = _call(self.decoders[0], h1, context)
        if len(outputs) != len(self.likelihood.heads):
            raise IwaeError(
                f"The decoder returns {len(outputs)} tensor(s), but the {self.likelihood.name} likelihood needs "
                f"({', '.join(self.likelihood.heads)})."
            )
        if shape is None or self.likelihood.name == "categorical" or all(out.shape[2:] == shape for out in outputs):
            return outputs
        if any(math.prod(output.shape[2:]) != math.prod(shape) for output in outputs):
            raise IwaeError(f"The decoder's output is {list(outputs[0].shape[2:])}, but an example is {list(shape)}.")
        return [output.reshape(*h1.shape[:2], *shape) for output in outputs]

    def observe(self, condition: Tensor | None, state: Tensor | None = None) -> tuple[Tensor | None, Tensor | None]:
        """The context that every layer receives, and the state to carry to the next batch."""
        if self.context is None:
            return None, None
        if condition is None:
            raise IwaeError("This model is conditional: pass condition=, or a data set of (x, condition) pairs.")
        if self.recurrent:
            return self.context(condition, None if state is None else state[: len(condition)])
        return self.context(condition), None

    def generate(self, count: int, rng: np.random.Generator, context: Tensor | None = None) -> list[Tensor]:
        """Draws h ~ p(h), with k = 1."""

        def draw(p: Normal) -> Tensor:
            return p.draw(torch.from_numpy(rng.standard_normal(p.mean.shape)).to(p.mean))[0]

        if self.prior is not None:
            top = self._conditional_prior(context)
        elif self.units[-1] is not None:
            top = Normal(*self.like.new_zeros(2, count, 1, len(self.units[-1])))
        else:
            raise IwaeError("The top layer is not a flat vector, so sampling needs a prior= that gives its shape.")
        latents = [draw(top)]
        for layer in reversed(range(1, len(self.units))):
            latents.insert(0, draw(_normal(self.decoders[layer], latents[0], context)))
        return latents

    def log_weights(
        self, x: Tensor | Split, k: int = 1, noise: Sequence[Tensor] | None = None, *, condition: Tensor | None = None
    ) -> Tensor:
        """log w = log p(x, h) - log q(h | x), as [batch, k].

        `noise` holds one [batch, k, units] tensor for each layer. Without it, PyTorch's global generator draws it.
        """
        x = self._as_input(x)
        shape = (len(x), check_count("k", k))
        if noise is not None and len(noise) != len(self.units):
            raise IwaeError(f"noise should be a list of {len(self.units)} tensor(s), one for each stochastic layer.")

        def draw(layer: int, units: Any) -> Tensor:
            if noise is None:
                return torch.randn(*shape, len(units))
            given = torch.as_tensor(noise[layer])
            if given.shape[:2] != shape or math.prod(given.shape[2:]) != len(units):
                raise IwaeError(f"noise[{layer}] is {list(given.shape)}: it should be {[*shape, len(units)]}.")
            return given

        context, _ = self.observe(condition)
        return self.weigh(x, draw, context)

    def sample(
        self, count: int = 1, *, seed: int | None = None, mean: bool = True, condition: Tensor | None = None
    ) -> Tensor:
        """Draws h from the prior, and returns the mean of p(x | h), or with `mean=False` a draw from it.

        A conditional model gives one example for each row of `condition`. Without a seed, each call differs.
        """
        count = check_count("count", count) if condition is None else len(condition)
        rng = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else streams.stream(seed, "samples"))
        features = self.description.features
        with self.evaluating():
            context, _ = self.observe(condition)
            outputs = self.decode(self.generate(count, rng, context)[0], context, [features] if features else None)
            return (self.likelihood.mean(outputs) if mean else self.likelihood.draw(outputs, rng)).squeeze(1)

    def encode(self, x: Any, *, layer: int = 1, seed: int = 0) -> Tensor:
        """The posterior mean of one layer, as [examples, units]. Each layer reads the mean of the layer below."""
        if check_count("layer", layer) > len(self.units):
            raise IwaeError(f"layer is {layer}, but the model has {len(self.units)} stochastic layer(s).")
        codes, state = [], None
        with self.evaluating():
            for batch in ordered_batches(self, x, 1000, seed):
                context, state = self.observe(batch.condition, state)
                code = self.likelihood.encoder_input(batch.x).unsqueeze(1)
                for below in range(layer):
                    code = self.posterior(below, code, context).mean
                codes.append(code.squeeze(1))
        return torch.cat(codes)

    @contextmanager
    def evaluating(self, gradients: bool = False) -> Iterator[None]:
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            with torch.set_grad_enabled(gradients):
                yield
        finally:
            for module, training in modes:
                module.training = training

    @property
    def like(self) -> Tensor:
        """A tensor with the model's float type and device."""
        return next(self.parameters())

    @property
    def conditional(self) -> bool:
        return self.context is not None

    def count_parameters(self, trainable: bool = False) -> int:
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad or not trainable)

    def _conditional_prior(self, context: Tensor | None) -> Normal:
        assert self.prior is not None and context is not None
        return _normal(self.prior, context.unsqueeze(1), None)

    def _as_input(self, x: Tensor | Split) -> Tensor:
        x = (x.observed() if isinstance(x, Split) else torch.as_tensor(x)).to(self.like)
        features = self.description.features
        if x.ndim < 2 or (features is not None and math.prod(x.shape[1:]) != features):
            raise IwaeError(f"x is {list(x.shape)}, but the model takes [batch, {features or '...'}].")
        self.likelihood.check(x, self.description.columns)
        return x if features is None else x.flatten(1)


def _call(layer: nn.Module, inputs: Tensor, context: Tensor | None) -> list[Tensor]:
    """Runs a network on [batch, k, ...]. Networks see one flat batch, as convolutions need."""
    batch, k = inputs.shape[:2]
    rows = inputs.flatten(0, 1)
    outputs = layer(rows) if context is None else layer(rows, context.repeat_interleave(k, 0) if k > 1 else context)
    return [
        output.reshape(batch, k, *output.shape[1:])
        for output in ((outputs,) if isinstance(outputs, Tensor) else outputs)
    ]


def _normal(layer: nn.Module, inputs: Tensor, context: Tensor | None) -> Normal:
    outputs = _call(layer, inputs, context)
    if len(outputs) != 2 or outputs[0].shape != outputs[1].shape:
        raise IwaeError(f"{type(layer).__name__} should return a pair (mean, log_sigma) of tensors of one shape.")
    return Normal(*outputs)


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = "Pass run.model." if hasattr(model, "model") else "Build one with iwae.mlp, iwae.conv or iwae.custom."
        raise IwaeError(f"Expected a model, not a {type(model).__name__}. {hint}")
