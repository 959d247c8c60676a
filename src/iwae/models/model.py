"""The base of every model. A subclass says how to walk it, and everything else follows from that."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from iwae.base import streams
from iwae.base.cpu_tuning import fastest_products, keep_freed_memory
from iwae.base.errors import IwaeError, NotPrunable
from iwae.base.validation import check_count
from iwae.data.batches import Batch, moved, ordered_batches
from iwae.data.classes import class_numbers, labelled
from iwae.data.dataset import Data
from iwae.data.inputs import model_input
from iwae.data.seen_rows import SeenRows
from iwae.data.splits import Split
from iwae.models.chunking import LEAST_WIDTH, Chunker, in_chunks
from iwae.models.densities import full_precision
from iwae.models.inpainting import inpainted
from iwae.models.likelihood_registry import make_likelihood
from iwae.models.likelihoods import Outputs
from iwae.models.trace import Choice, Noise, Pick, Trace, at_mean, drawn, given_or_central, rng_noise, tempered


class Model(nn.Module):
    """The base of every model. For a design of your own, build the networks in `__init__`, and write `walk`."""

    context: nn.Module | None
    seen_rows: tuple[SeenRows, ...] = ()  # a record for each set of examples that it was trained on
    usual_images: np.ndarray | None = None  # the `image_statistics` of some of the data, from training's last check
    is_chain = False  # whether x depends on the upper layers only through the lower ones
    balances_groups = False  # whether a KL warm-up keeps each layer under the top from dying
    spares_a_unit = False  # whether pruning leaves a dead layer its most active unit, and does not refuse

    def __init__(self, data: Data) -> None:
        super().__init__()
        if not isinstance(data, Data):
            raise IwaeError(f"data is a {type(data).__name__}. Pass the result of iwae.load_dataset, or an iwae.Data.")
        keep_freed_memory()
        self.schema, self.likelihood = data.schema, make_likelihood(data)
        self.context, self.recurrent = None, False
        self.architecture: dict[str, Any] = {"kind": "custom"}
        if data.own_likelihood is not None:
            self.architecture["likelihood"] = {"own": self.likelihood.name}
        # The original index of each unit that pruning has kept. None for a map of a user's own networks.
        self.units: list[list[int] | None] = []
        self.shapes: list[tuple[int, ...]] = []  # of each layer's latent
        self._unmeasured: Any = data.train

    def walk(self, x: Tensor | None, pick: Pick) -> Any:
        """Gets each latent from `pick(layer, prior, posterior)`, and returns the likelihood's parameters.

        `x` is the encoder's input, or None when sampling: then there are no posteriors to pass.
        """
        raise NotImplementedError

    def trace(
        self, x: Tensor, choice: Choice, k: int = 1, context: Tensor | None = None, hidden: Tensor | None = None
    ) -> Trace:
        """Cells that are `hidden` count as missing, and are scored apart."""
        pick, seen = (
            Pick(choice, len(x), k, self.shapes, True, context),
            x if hidden is None else x.masked_fill(hidden, math.nan),
        )
        with _distributions_explained():
            outputs = self._as_outputs(self.walk(self.likelihood.encoder_input(seen), pick), len(x), k, x.shape[1:])
            if hidden is None:
                return pick._trace(outputs, self.likelihood.log_prob(outputs, x))
            # The guess goes through the likelihood as one more sample, which halves the calls.
            both = (
                outputs
                if pick.guess is None
                else [torch.cat(pair, 1) for pair in zip(outputs, pick.guess, strict=True)]
            )
            cells, hidden = (
                self.likelihood.present_log_probs(both, x.unsqueeze(1)).flatten(2),
                hidden.flatten(1).unsqueeze(1),
            )
            if cells.shape[2] != hidden.shape[2]:
                raise IwaeError(f"hide_cells needs a likelihood for single cells, which {self.likelihood.name} is not.")
            return pick._trace(outputs, (cells[:, :k] * ~hidden).sum(2), cells * hidden)

    def infer(self, x: Tensor, noise: Noise, k: int = 1, context: Tensor | None = None) -> Trace:
        """Walks the model with k draws from q(h | x)."""
        return self.trace(x, drawn(noise, self.units, self.like), k, context)

    def generate(self, count: int, choice: Choice, context: Tensor | None = None) -> Trace:
        """A walk without x, and with k = 1."""
        self.measure()
        pick, features = Pick(choice, count, 1, self.shapes, False, context), self.schema.features
        outputs = self._as_outputs(self.walk(None, pick), count, 1, [features] if features else None)
        return pick._trace(outputs, self.like.new_zeros(count, 1))

    def observe(self, condition: Tensor | None, state: Tensor | None = None) -> tuple[Tensor | None, Tensor | None]:
        """The context that every layer receives, and the state to carry to the next batch."""
        if self.context is None and condition is not None:
            raise IwaeError(
                "This model takes no condition. Leave it out, or build the model with conditional=True or with "
                "iwae.custom(context=...). To fix some columns of a table's samples, use TableModel.sample(given=...)."
            )
        if self.context is None:
            return None, None
        if condition is None:
            raise IwaeError("This model is conditional: pass condition=, or a data set of (x, condition) pairs.")
        condition = moved(torch.as_tensor(condition), self.like)
        if self.recurrent:
            return self.context(condition, None if state is None else state[: len(condition)])  # type: ignore[arg-type]
        return self.context(condition), None

    def batches(self, x: Any, size: int, seed: int) -> Iterator[tuple[Batch, Tensor | None]]:
        """One pass in order, on the model's device, with each batch's context. Values are held to the support."""
        state = None
        for batch in ordered_batches(x, self.schema, size, seed, self.conditional):
            self.likelihood.check(batch.x, self.schema.columns, batch.examples)
            context, state = self.observe(batch.condition, state)
            yield batch.to(self.like), context

    def log_weights(
        self, x: Any, k: int = 1, noise: Sequence[Tensor] | None = None, *, condition: Any = None
    ) -> Tensor:
        """log w = log p(x, h) - log q(h | x), as [batch, k].

        `noise` holds one [batch, k, units] tensor for each layer. Without it, PyTorch's global generator draws it.
        """
        self.measure()
        features = self.schema.features
        if condition is None and self.schema.classes and isinstance(x, Split):
            condition = x.labels
        # A batch in the model's own layout is taken as it is, so that gradients reach it.
        as_it_is = isinstance(x, Tensor) and x.ndim > 1 and (features is None or x.shape[1:] == (features,))
        x = (x if as_it_is else self._observed(x)).to(self.like)
        self.likelihood.check(x, self.schema.columns)
        shape = (len(x), check_count("k", k))
        if noise is not None and len(noise) != len(self.units):
            raise IwaeError(f"noise should be a list of {len(self.units)} tensor(s), one for each stochastic layer.")

        def draw(layer: int, columns: Any) -> Tensor:
            if noise is None:
                return torch.randn(*shape, len(columns))
            given = torch.as_tensor(noise[layer])
            if given.shape[:2] != shape or math.prod(given.shape[2:]) != len(columns):
                raise IwaeError(f"noise[{layer}] is {list(given.shape)}: it should be {[*shape, len(columns)]}.")
            return given

        return self.infer(x, draw, k, self._context_for(len(x), condition)).log_weights

    def sample(
        self,
        count: int | None = None,
        *,
        seed: int | None = None,
        mean: bool = True,
        temperature: float = 1.0,
        condition: Any = None,
    ) -> Tensor:
        """Draws new examples from the prior, as [count, features].

        Args:
            count: How many to draw. By default one, or one for each row of `condition`.
            seed: Makes the draw repeatable. Without it, each call differs.
            mean: Whether to return the mean of p(x | h), or else a draw from it.
            temperature: Multiplies each prior's standard deviation. Below 1, examples are cleaner and more alike.
            condition: For a conditional model: a label, or a row for its context network. Give one for each example,
                or one for all. Without labels, classes are drawn in their shares of the training data.
        """
        self.measure()
        if not isinstance(temperature, numbers.Real) or not 0 <= temperature < math.inf:
            raise IwaeError(f"temperature is {temperature!r}: it should be a number from 0 up, such as 0.7.")
        if count is None:
            count = 1 if condition is None else len(self._as_condition(condition))
        count, rng = check_count("count", count), _rng(seed, "samples")
        if condition is None and (classes := self.schema.classes):
            sizes = np.array(self.schema.class_sizes)
            condition = rng.choice(classes, count, p=sizes / sizes.sum())

        def outputs(rows: Tensor, context: Tensor | None) -> Tensor:
            choice = tempered(rng_noise(rng, len(rows)), self.units, self.like, float(temperature))
            found = self.generate(len(rows), choice, context).outputs
            return (self.likelihood.mean(found) if mean else self.likelihood.draw(found, rng)).squeeze(1)

        return self._for_each_row(outputs, count, condition)

    def encode(self, x: Any, *, layer: int | Literal["all"] = 1, seed: int = 0, condition: Any = None) -> Any:
        """Returns each example's code, as [examples, units]: the posterior mean, with other layers at their means.

        Args:
            x: Examples, as for `log_likelihood`.
            layer: Counted from 1, next to x. With `all`, the result is a list with each layer's code.
            seed: Draws dynamic pixels.
            condition: As for `sample`, where `x` does not bring its own labels or conditions.
        """
        self.measure()
        x = self._given(x, condition)
        if layer == "all":
            return self.codes(x, seed)
        index = self._layer_index(layer)  # before the work, since it may refuse
        return self.codes(x, seed)[index]

    def decode(self, latents: Any, *, layer: int = 1, condition: Any = None) -> Tensor:
        """Returns the mean of p(x | h), as [examples, features]. It is the way back from `encode`.

        Args:
            latents: The codes of one layer or, as a list, those of that layer and of all above it. Each layer below
                takes the centre of its prior. A ladder needs all layers above, as `encode(x, layer="all")` gives them.
            layer: The lowest layer that is given, counted from 1.
            condition: As for `sample`.
        """
        self.measure()
        first, is_list = (
            self._layer_index(layer),
            isinstance(latents, list | tuple) and all(map(torch.is_tensor, latents)),
        )
        codes = {
            first + n: torch.as_tensor(own).to(self.like) for n, own in enumerate(latents if is_list else [latents])
        }
        above = len(self.shapes) - first
        if not codes or len(codes) > above or (len(codes) < above and not self.is_chain):
            raise IwaeError(
                f'From layer {layer} up this model needs a list of {above} codes. Use encode(x, layer="all").'
            )
        count = len(codes[first]) if codes[first].ndim else 0
        for number, own in codes.items():
            if own.shape != (count, *self.shapes[number]) or not count:
                units = ", ".join(map(str, self.shapes[number]))
                raise IwaeError(
                    f"The codes of layer {number + 1} are {list(own.shape)}: they should be [examples, {units}]."
                )

        def means(rows: Tensor, context: Tensor | None) -> Tensor:
            choice = given_or_central({number: own[rows] for number, own in codes.items()}, self.units, self.like)
            return self.likelihood.mean(self.generate(len(rows), choice, context).outputs).squeeze(1)

        return self._for_each_row(means, count, condition)

    def reconstruct(self, x: Any, *, seed: int = 0, condition: Any = None) -> Tensor:
        """Returns the mean of p(x | h) at each example's code, as [examples, features].

        Args:
            x: Examples, as for `log_likelihood`.
            seed: Draws dynamic pixels.
            condition: As for `encode`.
        """

        def means(batch: Batch, context: Tensor | None) -> Tensor:
            return self.likelihood.mean(self.trace(batch.x, at_mean, 1, context).outputs).squeeze(1)

        self.measure()
        with self.evaluating():
            return torch.cat(list(Chunker(self).over(self._given(x, condition), means, seed)))

    def inpaint(self, x: Any, mask: Any, *, seed: int | None = None, condition: Any = None) -> Tensor:
        """Draws the pixels where `mask` is true, and any that are NaN, given the others.

        Args:
            x: Examples, as for `log_likelihood`. Dynamic pixels come back binarised.
            mask: Booleans with an example's shape, or its height and width, for all examples or for each.
            seed: Makes the draw repeatable. Without it, each call differs.
            condition: As for `encode`.

        Returns:
            The completed examples, as [examples, features].
        """
        self.measure()
        return inpainted(self, self._given(x, condition), mask, _rng(seed, "inpainting"))

    def codes(self, x: Any, seed: int = 0) -> list[Tensor]:
        with self.evaluating():
            parts = list(Chunker(self).over(x, lambda b, context: self.trace(b.x, at_mean, 1, context).latents, seed))
        return [torch.cat(layer).squeeze(1) for layer in zip(*parts, strict=True)]

    def remember_rows(self, train: Split) -> None:
        """Records that the model is trained on these examples, so that no test figure includes them."""
        self.seen_rows = tuple(dict.fromkeys([*self.seen_rows, SeenRows.of(train)]))

    def try_out(self, source: Any) -> Trace:
        """Runs the model on a few examples, so that mismatched parts are found before training."""
        self.likelihood.to(self.like)
        with self.evaluating(), streams.borrowed_globals(0):
            batch, context = next(self.batches(source, 3, seed=0))
            try:
                return self.infer(batch.x, streams.KeyedNoise(0, batch.examples, range(2)), 2, context)
            except (RuntimeError, TypeError, IwaeError) as error:
                raise IwaeError(f"The networks fail on a batch of shape {list(batch.x.shape)}: {error}") from error

    def measure(self) -> None:
        """Learns the latents' shapes, once. A subclass's networks do not exist yet when this class is set up."""
        if self._unmeasured is None:
            return
        self.shapes, self._unmeasured = [tuple(h.shape[2:]) for h in self.try_out(self._unmeasured).latents], None
        self.units = [list(range(shape[0])) if len(shape) == 1 else None for shape in self.shapes]
        self.architecture["latent"] = [None if units is None else len(units) for units in self.units]

    def set_shapes(self, shapes: Sequence[Sequence[int]]) -> None:
        """Records the latents' shapes, which the library's own networks know without a trial."""
        self.shapes, self._unmeasured = [tuple(shape) for shape in shapes], None
        self.units = [list(range(shape[0])) for shape in shapes]

    def set_units(self, units: list[list[int] | None]) -> None:
        """Records which units pruning has kept."""
        self.units = units
        self.shapes = [
            shape if kept is None else (len(kept), *shape[1:]) for kept, shape in zip(units, self.shapes, strict=True)
        ]

    def column_axes(self) -> dict[str, int]:
        """Every tensor that runs along the data's columns, with that axis. Empty where they are not known."""
        return {}

    def keep_units(self, layer: int, keep: Tensor, mean: Tensor) -> None:
        """Removes a layer's other units, in place."""
        raise NotPrunable("it is not a chain of encoders and decoders, so its units' linear layers cannot be found")

    @contextmanager
    def evaluating(self, gradients: bool = False) -> Iterator[None]:
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            with torch.set_grad_enabled(gradients), fastest_products(self.like.device):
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

    @property
    def has_own_context(self) -> bool:
        """Whether its context comes from a network of the user's, and not from the data's labels."""
        return self.conditional and not self.schema.classes

    def count_parameters(self, trainable: bool = False) -> int:
        return sum(parameter.numel() for parameter in self.parameters() if parameter.requires_grad or not trainable)

    def _layer_index(self, layer: Any) -> int:
        if check_count("layer", layer) > len(self.units):
            raise IwaeError(f"layer is {layer}, but the model has {len(self.units)} stochastic layer(s).")
        return layer - 1

    def _as_condition(self, given: Any) -> Any:
        """Turns a user's labels into class numbers. Other conditions stay as they are."""
        return class_numbers(given, self.schema) if self.schema.classes else given

    def _context_for(self, count: int, condition: Any) -> Tensor | None:
        context = self.observe(self._as_condition(condition))[0]
        if context is not None and len(context) not in (1, count):
            raise IwaeError(
                f"count is {count}, but condition has {len(context)} rows. Leave count out, or pass one row."
            )
        return None if context is None else context.expand(count, *context.shape[1:])

    def _given(self, x: Any, condition: Any) -> Any:
        """Returns the examples together with a condition that was passed beside them."""
        if condition is None:
            return x
        if not isinstance(split := model_input(x, self.schema), Split):
            raise IwaeError("A Dataset or DataLoader brings its own conditions. Leave condition out.")
        if self.schema.classes:
            return labelled(split, condition)
        self._context_for(len(split), rows := torch.as_tensor(condition))  # refuses one that does not fit
        return TensorDataset(split.values, rows.expand(len(split), *rows.shape[1:]))

    def _for_each_row(self, work: Callable[[Tensor, Tensor | None], Tensor], count: int, condition: Any) -> Tensor:
        """Applies work to chunks of the numbers up to `count`, each with its rows of the context."""
        with self.evaluating():
            context = self._context_for(count, condition)
            width = max(self.schema.features or 0, LEAST_WIDTH)
            return in_chunks(
                lambda rows: work(rows, None if context is None else context[rows]), torch.arange(count), width
            )

    def _observed(self, x: Any) -> Tensor:
        if not isinstance(split := model_input(x, self.schema), Split):
            raise IwaeError("log_weights takes one batch. For a Dataset or DataLoader, use iwae.log_likelihood.")
        return split.observed()

    def _as_outputs(self, returned: Any, batch: int, k: int, shape: Sequence[int] | None) -> Outputs:
        """Checks what the decoder returned, and gives it an axis for the samples. `shape` is that of one example."""
        outputs, heads = [returned] if isinstance(returned, Tensor) else returned, self.likelihood.heads
        if not isinstance(outputs, tuple | list) or len(outputs) != len(heads):
            raise IwaeError(
                f"The decoder should return ({', '.join(heads)}) for the {self.likelihood.name} likelihood."
            )
        if shape is not None and self.likelihood.shaped_like_x:
            if any(math.prod(output.shape[1:]) != math.prod(shape) for output in outputs):
                raise IwaeError(
                    f"The decoder's output is {list(outputs[0].shape[1:])}, but an example is {list(shape)}."
                )
            return [full_precision(output).reshape(batch, k, *shape) for output in outputs]
        return [full_precision(output).unflatten(0, (batch, k)) for output in outputs]


def check_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = "Pass run.model." if hasattr(model, "model") else "Build one with iwae.mlp, iwae.conv or iwae.custom."
        raise IwaeError(f"Expected a model, not a {type(model).__name__}. {hint}")
    model.measure()


def _rng(seed: int | None, purpose: str) -> np.random.Generator:
    return np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else streams.stream(seed, purpose))


@contextmanager
def _distributions_explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if isinstance(error, IwaeError) or "but found invalid values" not in str(error):
            raise
        raise IwaeError(
            f"One of the model's distributions refused a value. {str(error).partition(', but found')[0]}. "
            "Give the prior at least the posterior's support or, if training has diverged, lower the learning rate."
        ) from None
