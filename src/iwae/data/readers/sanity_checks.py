"""Warnings about data that load, but may not be what the user meant."""

from collections.abc import Sequence

import numpy as np

from iwae.base import streams
from iwae.base.progress import log
from iwae.data.readers.examples import Examples, blocks
from iwae.data.readers.splitting import locate
from iwae.data.splits import Split

FEWEST_ROWS = 8  # below this, patterns arise by chance
WILD_RANGES = 50  # beyond the range of nearly all of a column, in widths of that range


def warn_of_overlap(parts: Sequence[Examples], train: Split, test: Split) -> None:
    known, held_out = _fingerprints(train), _fingerprints(test)
    repeated = np.flatnonzero(np.isin(held_out, known))
    if len(repeated):
        first = repeated[test.rows[repeated].argmin()]
        twin = train.rows[known == held_out[first]].min()
        log.warning(
            f"{len(repeated):,} of {len(test):,} test rows also occur in training: {locate(parts, test.rows[first])}, "
            f"equals {locate(parts, twin)}. If they are copies, the test NLL is too good: remove them."
        )


def warn_of_oddities(part: Examples) -> None:
    if part.image_shape is not None:
        _warn_of_pixel_order(part, *part.image_shape[1:])
    elif len(part) >= FEWEST_ROWS and part.table is None:
        _warn_of_row_numbers(part)
    if part.values.dtype != np.uint8:
        _warn_of_gaps(part)


def warn_of_wild_cells(part: Examples) -> None:
    if part.values.dtype == np.uint8 or part.image_shape or len(part) < FEWEST_ROWS:
        return
    ordered = np.sort(part.values[:: len(part) // 2000 + 1], axis=0).astype(np.float64)  # gaps come last
    present = (~np.isnan(ordered)).sum(0)
    trimmed = np.minimum(present // 100 + 1, present // 2)
    low, high = np.take_along_axis(ordered, np.stack([trimmed, present - 1 - trimmed]).clip(0, len(ordered) - 1), 0)
    margin = np.where((high > low) & (present >= FEWEST_ROWS), WILD_RANGES * (high - low), np.inf)
    for start, block in blocks(part.values):
        for row, column in np.argwhere((block < low - margin) | (block > high + margin))[:1]:
            log.warning(
                f"{part.place(start + row, column)}, holds {block[row, column]:g}, while nearly all of the column lies "
                f"between {low[column]:g} and {high[column]:g}. If it marks a gap, empty the cell."
            )
            return


def _fingerprints(split: Split) -> np.ndarray:
    """64 bits for each row: a sum of its cells' bits, with random odd weights."""
    weights = streams.children(streams.stream(0, "fingerprints"), np.arange(split.shape[1])) | np.uint64(1)
    sums = []
    for _, block in blocks(split.values.numpy()):
        if block.dtype != np.uint8:  # one bit pattern for both zeros, and one for every NaN
            block = np.where(np.isnan(block), np.float32(np.inf), block + np.float32(0)).view(np.uint32)
        sums.append(block.astype(np.uint64) @ weights)
    return np.concatenate(sums)


def _warn_of_row_numbers(part: Examples) -> None:
    start = part.values[:FEWEST_ROWS].astype(np.float32)
    for column in np.flatnonzero((np.diff(start, axis=0) == 1).all(0))[:1]:
        if (np.diff(part.values[:, column]) == 1).all():
            log.warning(
                f"{part.origin}: {part.column_name(column)} only counts the rows, but is modelled. "
                "Leave it out with id_column or ignore_columns."
            )


def _warn_of_gaps(part: Examples) -> None:
    empty_columns, empty_rows = np.ones(part.values.shape[1], bool), []
    for start, block in blocks(part.values):
        missing = np.isnan(block)
        empty_columns &= missing.all(0)
        empty_rows += (start + np.flatnonzero(missing.all(1))).tolist()
    if empty_columns.any():
        log.warning(f"{part.origin}: {part.column_name(int(empty_columns.argmax()))} has no values.")
    if empty_rows:
        log.warning(
            f"{part.origin}: {len(empty_rows):,} examples have no values, first {part.row_name(empty_rows[0])}. "
            "Each counts with an NLL of about 0, so delete them."
        )


def _warn_of_pixel_order(part: Examples, height: int, width: int) -> None:
    """Warns if an image's vertical neighbours are unrelated, as when it is read with the wrong width."""
    if height == width or min(height, width) < FEWEST_ROWS:
        return
    sample = np.nan_to_num(next(blocks(part.values))[1].astype(np.float64))
    given, swapped = (
        np.abs(np.diff(sample.reshape(-1, *size), axis=1)).mean() for size in ((height, width), (width, height))
    )
    if swapped < given / 1.5:
        log.warning(
            f"{part.origin}: the images look scrambled at height {height} and width {width}. Pixels are read row by "
            "row, so try image_shape with the two swapped."
        )
