"""Arrays that may be larger than memory.

A large one is mapped from a temporary file without a name. The operating system keeps as much of it in memory as there
is room for, and deletes it when the process ends, however that ends.
"""

import math
import shutil
import tempfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from iwae.base.errors import IwaeError

LARGE_BYTES = 2**28


def is_large(size: int) -> bool:
    return size > LARGE_BYTES


def empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    if not is_large(size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.empty(shape, dtype)
    check_room(size, "The data")
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, np.dtype(dtype), "w+", shape=tuple(shape)))


def contiguous(values: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """As `np.ascontiguousarray`."""
    if values.flags.c_contiguous and dtype in (None, values.dtype):
        return values
    copy = empty(values.shape, dtype or values.dtype)
    copy[:] = values
    return copy


def rows_of(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, for valid row numbers."""
    return np.take(values, rows, 0, empty((len(rows), *values.shape[1:]), values.dtype), mode="clip")


def check_room(size: int, origin: str) -> None:
    """A mapped file on a full disk would kill the process, so its room is checked first."""
    if is_large(size) and size > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
        raise IwaeError(
            f"{origin} would take {size / 2**30:,.1f} GiB on disk, above the limit of {free / 2**30:,.1f} GiB that are "
            f"free in {folder}. Set TMPDIR to a folder on a larger disk, or use a sample."
        )
