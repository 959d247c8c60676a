"""Dividing work on many examples into chunks that fit in memory, for evaluation, sampling and a table's jobs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.data import Dataset

from iwae.base import streams
from iwae.base.devices import cells_at_once, is_out_of_memory
from iwae.base.errors import IwaeError
from iwae.base.progress import Progress
from iwae.data.batches import Batch

Result = TypeVar("Result")
Part = tuple[Batch, Tensor | None]
"""Examples, and their context if the model is conditional."""

CPU_VALUES = 2**20  # in the widest tensor of a chunk; a CPU is fastest with what fits its caches
LEAST_WIDTH, MOST_ROWS = 512, 2**17

_widths: WeakKeyDictionary[Any, dict[tuple[int, ...], int]] = WeakKeyDictionary()


class Chunker:
    """Applies work to examples in chunks. `rows` is how many samples go through the model at once.

    It comes from the model's widest layer, and is halved whenever memory runs out all the same.
    """

    def __init__(self, model: Any, rows: int | None = None) -> None:
        self.model, self._rows = model, rows

    def rows(self, batch: Batch, context: Tensor | None) -> int:
        if self._rows is None:
            self._rows = rows_at_once(batch.x.device, _widest_row(self.model, batch, context))
        return self._rows

    def over(
        self, source: Any, work: Callable[[Batch, Tensor | None], Result], seed: int, samples: int = 1
    ) -> Iterator[Result]:
        """Yields the results of `work` on one pass over a split, a tensor, a `Dataset` or a `DataLoader`."""
        return self.map(work, self.model.batches(source, read_at_once(source), seed), samples)

    def map(
        self, work: Callable[[Batch, Tensor | None], Result], parts: Iterable[Part], samples: int = 1, fewest: int = 1
    ) -> Iterator[Result]:
        """Yields `work` of each chunk. It takes `samples` for each example, or divides those for `fewest` examples."""
        for batch, context in parts:
            start = 0
            while start < len(batch):
                rows = self.rows(batch, context)
                chunk = slice(start, start + max(rows // samples, min(rows, fewest)))
                try:
                    result = work(batch[chunk], None if context is None else context[chunk])
                except (RuntimeError, MemoryError) as error:
                    if not is_out_of_memory(error):
                        raise
                    if rows == 1:
                        raise IwaeError(
                            "One example does not fit in memory. Free some, or use a smaller model."
                        ) from None
                    self._rows = rows // 2
                    continue
                start = chunk.stop
                yield result


def in_chunks(work: Callable[[Tensor], Tensor], x: Tensor, width: int, title: str = "") -> Tensor:
    """Applies work to a tensor's rows, for each of which it holds `width` values. A `title` shows the progress."""
    size, results = rows_at_once(x.device, width), None
    with Progress(title, len(x), "rows") if title else nullcontext() as progress:
        for first in range(0, max(len(x), 1), size):
            result = work(x[first : first + size])
            # One tensor for all: small results between large temporaries would keep the freed memory from being reused.
            results = result.new_empty(len(x), *result.shape[1:]) if results is None else results
            results[first : first + size] = result
            if progress is not None:
                progress.advance(len(result))
    assert results is not None
    return results


def rows_at_once(device: torch.device, width: int) -> int:
    return min(max(1, cells_at_once(device, CPU_VALUES) // width), MOST_ROWS)


def read_at_once(source: Any) -> int:
    """Returns how many examples to read before dividing them. The size of a `Dataset`'s items is not known yet."""
    return 20 if isinstance(source, Dataset) else 1000


def _widest_row(model: Any, batch: Batch, context: Tensor | None) -> int:
    """The most values that any layer holds for one sample, from a trial on one example."""
    known, first = _widths.setdefault(model, {}), batch[:1]
    if (shape := tuple(first.x.shape)) not in known:
        sizes = [LEAST_WIDTH, first.x.numel()]

        def note(_: Any, __: Any, output: Any) -> None:
            sizes.append(output.numel() if isinstance(output, Tensor) and output.shape[:1] == (1,) else 0)

        handles = [module.register_forward_hook(note) for module in model.modules()]
        try:
            with model.evaluating(), streams.borrowed_globals(0):
                noise = streams.KeyedNoise(0, first.addresses, range(1))
                trace = model.infer(first.x, noise, 1, None if context is None else context[:1])
        finally:
            for handle in handles:
                handle.remove()
        known[shape] = max(*sizes, sum(head.numel() for head in trace.outputs))
    return known[shape]
