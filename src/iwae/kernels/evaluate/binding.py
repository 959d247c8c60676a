"""Calling `api.cpp`."""

import ctypes
import weakref

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.base.streams import KeyedNoise
from iwae.kernels.common.build import load_library
from iwae.kernels.common.layout import MAX_ROWS, Layout, address, out_of_memory
from iwae.models.model import Model


class Request(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("x", "ids", "log_weights")),
        ("noise_key", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ("examples", "first_sample", "samples", "threads")),
    )


def library() -> ctypes.CDLL:
    native = load_library("evaluate")
    native.evaluator_create.restype = ctypes.c_void_p
    native.evaluator_score.restype = ctypes.c_bool
    return native


class Evaluator:
    """Holds a packed copy of the model's weights."""

    def __init__(self, model: Model) -> None:
        self.native, self.layout = library(), Layout(model)
        parameters = self.layout.pointers(dict(model.named_parameters(remove_duplicate=False)))
        self.handle = ctypes.c_void_p(self.native.evaluator_create(ctypes.byref(self.layout.struct), parameters))
        if not self.handle:
            raise out_of_memory()
        weakref.finalize(self, self.native.evaluator_destroy, self.handle)

    def log_weights(self, x: Tensor, noise: KeyedNoise) -> Tensor:
        """Returns log w as [examples, samples]."""
        x, ids = x.flatten(1).contiguous(), np.ascontiguousarray(noise.examples, np.int64)
        if not 0 < len(ids) * len(noise.samples) <= MAX_ROWS or noise.samples.stop >= 2**31:
            raise IwaeError(
                f"The fused back end takes {MAX_ROWS:,} samples at once, and {2**31 - 1:,} in all. Use fewer."
            )
        log_w = torch.empty(len(ids), len(noise.samples), dtype=torch.float32)
        pointers = address("x", x, [len(ids), self.layout.features]), ids.ctypes.data, log_w.data_ptr()
        request = Request(
            *pointers, noise.key, len(ids), noise.samples.start, len(noise.samples), torch.get_num_threads()
        )
        if not self.native.evaluator_score(self.handle, ctypes.byref(request)):
            raise out_of_memory()
        return log_w
