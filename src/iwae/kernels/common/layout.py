"""Describing a model to the native code. Every shape and type is checked here, before any pointer is passed."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.models.likelihoods import Gaussian
from iwae.models.networks import TanhMLP

MAX_WIDTH = 2**22  # keeps every index inside a panel within 32 bits
MAX_ROWS = 2**28


class CLayout(ctypes.Structure):
    """`Layout` in network.h"""

    _fields_ = (
        ("likelihood", ctypes.c_int32),
        ("layers", ctypes.c_int32),
        ("shapes", ctypes.c_void_p),
        ("units", ctypes.c_void_p),
        ("shift", ctypes.c_void_p),
        ("scale", ctypes.c_void_p),
        ("min_sigma", ctypes.c_float),
        ("reads_zeros", ctypes.c_int32),
    )


class Layout:
    def __init__(self, model: Any) -> None:
        self.features = model.schema.features or 0
        widths = [self.features, *(len(units or ()) for units in model.units)]
        self.tensor_shapes: dict[str, tuple[int, ...]] = {}  # in the order that the kernels read them
        shapes: list[int] = []
        for layer, network in enumerate(model.encoders):
            shapes += self._describe(f"encoders.{layer}", network, widths[layer], widths[layer + 1], heads=2)
        for layer, network in enumerate(model.decoders):
            heads = 2 if layer else len(model.likelihood.heads)
            shapes += self._describe(f"decoders.{layer}", network, widths[layer + 1], widths[layer], heads)
        if (
            not len(model.encoders) == len(model.decoders) == len(model.units)
            or not 0 < min(shapes) <= max(shapes) <= MAX_WIDTH
        ):
            raise IwaeError(f"The fused back end takes layers of 1 to {MAX_WIDTH:,} units. Use backend=reference.")
        self._shapes = np.array(shapes, np.int32)
        self._units = np.concatenate([np.array(units, np.int32) for units in model.units])
        self.struct = CLayout(0, len(model.units), self._shapes.ctypes.data, self._units.ctypes.data)
        self.struct.reads_zeros = model.likelihood.centre is not None
        if isinstance(model.likelihood, Gaussian):
            self.struct.likelihood, self.struct.min_sigma = 1, Gaussian.MIN_SIGMA
            self.struct.shift = address("shift", model.likelihood.shift, [self.features])
            self.struct.scale = address("scale", model.likelihood.scale, [self.features])

    def pointers(self, tensors: Mapping[str, Tensor], suffix: str = "") -> Any:
        """Returns the addresses of the parameters or, with a suffix, of one of the optimiser's slots."""
        found = [address(name + suffix, tensors[name + suffix], shape) for name, shape in self.tensor_shapes.items()]
        return (ctypes.c_void_p * len(found))(*found)

    def _describe(self, prefix: str, network: Any, inputs: int, outputs: int, heads: int) -> list[int]:
        if not isinstance(network, TanhMLP) or len(network.heads) != heads:
            raise IwaeError(f"{prefix} is not a built-in MLP with {heads} head(s). Use backend=reference.")
        shapes = [len(network.hidden) + 1]
        for index, linear in enumerate(network.hidden):
            width = len(linear.get_parameter("weight"))
            self._expect(f"{prefix}.hidden.{index}", inputs, width)
            shapes += [inputs, width, 1]
            inputs = width
        for name in network.heads:
            self._expect(f"{prefix}.heads.{name}", inputs, outputs)
        return [*shapes, inputs, outputs, heads]

    def _expect(self, name: str, inputs: int, outputs: int) -> None:
        self.tensor_shapes |= {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def address(name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> int:
    if list(tensor.shape) != list(shape) or tensor.dtype != dtype or not tensor.is_cpu or not tensor.is_contiguous():
        raise IwaeError(
            f"{name} is {list(tensor.shape)}, {tensor.dtype}, on {tensor.device}. "
            f"The fused back end needs it as {list(shape)}, {dtype}, contiguous, on the CPU."
        )
    return tensor.data_ptr()


def out_of_memory() -> IwaeError:
    return IwaeError("There is not enough memory for this many samples at once. Lower k or the batch size.")
