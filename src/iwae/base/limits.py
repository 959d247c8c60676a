"""The largest inputs that the readers take. Each is checked before the memory for it is taken."""

import math
from collections.abc import Sequence

from iwae.base.errors import IwaeError

FILE_BYTES = 16 * 2**30  # also once unpacked
VALUES = 2**31  # in one source that is read into memory: 8 GiB as float32
COLUMNS = 250_000
LINE_BYTES = 2**24
NAME_CHARACTERS = 1000  # of an id or label: NumPy pads every one to the longest
EXAMPLE_VALUES = 3 * 2048 * 2048
IMAGE_PIXELS = 8192 * 8192  # decoded, before any resizing
EXPANSION, EXPANSION_FROM_BYTES = 500, 64 * 2**20  # gzip reaches about 1,000 on a run of one byte

CELLS_AT_ONCE = 2**16


def check_bytes(size: int, origin: str) -> None:
    if size > FILE_BYTES:
        raise IwaeError(
            f"{origin} takes more than the limit of {FILE_BYTES / 2**30:g} GiB. "
            "Use a sample of it, save it as a plain .npy file, or stream it through a PyTorch Dataset in iwae.Data."
        )


def check_expansion(packed: int, unpacked: int, origin: str) -> None:
    check_bytes(unpacked, origin)
    if unpacked > max(EXPANSION_FROM_BYTES, EXPANSION * packed):
        raise IwaeError(
            f"{origin} unpacks to more than {EXPANSION} times its size, the limit for compressed files. "
            "If it is what you expect, store it uncompressed."
        )


def check_values(shape: Sequence[int], origin: str) -> None:
    if math.prod(shape) > VALUES:
        raise IwaeError(
            f"{origin} holds more than the limit of {VALUES:,} values. "
            "Use a sample of it, save it as a plain .npy file, or stream it through a PyTorch Dataset in iwae.Data."
        )


def check_example(shape: Sequence[int], origin: str) -> None:
    if math.prod(shape) > EXAMPLE_VALUES:
        raise IwaeError(
            f"Each example of {origin} has {math.prod(shape):,} values, above the limit of {EXAMPLE_VALUES:,}. "
            "Make the examples smaller; image_shape resizes a folder of images."
        )


def check_columns(count: int, origin: str) -> None:
    if count > COLUMNS:
        raise IwaeError(
            f"{origin} has {count:,} columns, above the limit of {COLUMNS:,}. Each row should be one example."
        )
