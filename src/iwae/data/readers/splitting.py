"""Dealing examples into splits. Examples are numbered on through the parts, in the order given."""

from collections.abc import Sequence

import numpy as np
import torch

from iwae.base import large_arrays, limits, streams
from iwae.base.errors import IwaeError
from iwae.data.readers.examples import Examples
from iwae.data.readers.options import DataOptions
from iwae.data.readers.split_names import SPLIT_WORDS
from iwae.data.schema import Schema
from iwae.data.splits import SPLITS, Split


def deal_rows(parts: Sequence[Examples], options: DataOptions) -> dict[str, np.ndarray]:
    """The rows of each split that has any. Splits that the user did not give are drawn from the training rows."""
    given = np.concatenate([_given_splits(part) for part in parts])
    rows = {name: np.flatnonzero(given == index) for index, name in enumerate(SPLITS)}
    available = len(rows["train"])
    # Left shuffled: the default recipe never reshuffles, and files are often sorted by class.
    pool = rows["train"][streams.permutation(streams.stream(options.split_seed, "split"), available)]
    # The test rows first, so that they do not depend on validation_fraction.
    for name, fraction in (("test", options.test_fraction), ("validation", options.validation_fraction)):
        if fraction and len(rows[name]) and f"{name}_fraction" in options.changed():
            raise IwaeError(
                f"{name}_fraction has no effect, because the data bring their own {name} split. Leave it out."
            )
        if fraction and not len(rows[name]):
            count = max(1, round(fraction * available))
            rows[name], pool = pool[:count], pool[count:]
    if not len(pool):
        fix = "Add examples, or set validation_fraction and test_fraction to 0" if available else "Mark some as train"
        raise IwaeError(f"None of the {len(given):,} examples of {parts[0].origin} is left for training. {fix}.")
    return {name: chosen for name, chosen in (rows | {"train": pool}).items() if len(chosen)}


def gather(parts: Sequence[Examples], rows: np.ndarray, schema: Schema) -> Split:
    starts = np.cumsum([0, *map(len, parts)])
    owner = np.searchsorted(starts, rows, side="right") - 1
    members = [(parts[index], np.flatnonzero(owner == index), starts[index]) for index in np.unique(owner)]
    values = large_arrays.empty((len(rows), parts[0].values.shape[1]), parts[0].values.dtype)
    step = max(1, limits.CELLS_AT_ONCE // values.shape[1])
    for part, places, start in members:
        for first in range(0, len(places), step):
            chosen = places[first : first + step]
            values[chosen] = part.values[rows[chosen] - start]

    def column(name: str) -> np.ndarray | None:
        if any(getattr(part, name) is None for part, _, _ in members):
            return None
        cells = np.concatenate([getattr(part, name)[rows[places] - start] for part, places, start in members])
        return cells[np.argsort(np.concatenate([places for _, places, _ in members]))]

    return Split(torch.from_numpy(values), schema, rows.astype(np.int64), column("labels"), column("ids"))


def locate(parts: Sequence[Examples], row: int) -> str:
    for part in parts:
        if row < len(part):
            break
        row -= len(part)
    return f"{part.origin}, {part.row_name(row)}"


def _given_splits(part: Examples) -> np.ndarray:
    """Each example's position in SPLITS."""
    if part.split_cells is None:
        return np.full(len(part), SPLITS.index(part.split or "train"), np.int8)
    if part.split is not None:
        raise IwaeError(f"{part.origin} is the {part.split} split, so split_column cannot apply. Use one or the other.")
    cells, first_rows, inverse = np.unique(part.split_cells, return_index=True, return_inverse=True)
    words = [cell.strip().lower() for cell in cells.tolist()]
    if wrong := [int(row) for row, word in zip(first_rows, words, strict=True) if word not in SPLIT_WORDS]:
        raise IwaeError(
            f"{part.origin}, {part.row_name(min(wrong))}, has {str(part.split_cells[min(wrong)])!r} in split_column. "
            "Write train, validation or test."
        )
    return np.array([SPLITS.index(SPLIT_WORDS[word]) for word in words], np.int8)[inverse]
