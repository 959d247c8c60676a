"""The IDX format of MNIST's files."""

import math
import struct

import numpy as np

from iwae.base.errors import IwaeError

TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def parse_idx(content: bytes, name: str) -> np.ndarray:
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in TYPES or len(content) < 4 + 4 * content[3]:
        raise IwaeError(f"{name} is not an IDX file: it does not start with an IDX header.")
    dtype, start = np.dtype(TYPES[content[2]]), 4 + 4 * content[3]
    shape = struct.unpack(f">{content[3]}I", content[4:start])
    if len(content) - start != math.prod(shape) * dtype.itemsize:
        raise IwaeError(f"{name} is truncated or corrupt: its size does not match its shape {shape}. Fetch it again.")
    return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("="))
