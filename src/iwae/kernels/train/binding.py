"""Calling `api.cpp`."""

import ctypes
import math
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from iwae.base.errors import IwaeError
from iwae.data.splits import Split
from iwae.kernels.common.build import load_library
from iwae.kernels.common.layout import MAX_ROWS, Layout, address, out_of_memory
from iwae.models.model import Model

ESTIMATORS = ("vae", "iwae", "dreg", "stl", "miwae", "ciwae", "piwae", "renyi")  # as in objective.h


class EpochKeys(NamedTuple):
    pixels: int
    noise: int
    resample: int


def _fields(kind: Any, names: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, kind) for name in names.split())


class Objective(ctypes.Structure):
    _fields_ = _fields(ctypes.c_int32, "estimator k groups resample") + _fields(ctypes.c_float, "beta alpha")


class AdamSettings(ctypes.Structure):
    _fields_ = _fields(ctypes.c_double, "lr b1 b2 eps weight_decay") + _fields(ctypes.c_int32, "released")


class Steps(ctypes.Structure):
    _fields_ = (
        *_fields(ctypes.c_void_p, "values order bounds"),
        *_fields(ctypes.c_int64, "examples finished_steps"),
        *_fields(ctypes.c_uint64, "pixel_key noise_key resample_key"),
        ("seconds", ctypes.c_double),
        ("adam", AdamSettings),
        ("full_scale", ctypes.c_float),
        *_fields(ctypes.c_int32, "eight_bit threads"),
    )


def library(precision: str | None = None) -> ctypes.CDLL:
    native = load_library("train", bf16=precision == "bf16")
    native.trainer_create.restype = ctypes.c_void_p
    native.trainer_run.restype = native.trainer_gradient.restype = ctypes.c_int64
    return native


class Trainer:
    """Holds a packed copy of the weights and of Adam's moments, between `load` and `store`."""

    def __init__(self, model: Model, split: Split, settings: Mapping[str, Any]) -> None:
        self.native, self.layout = library(settings["precision"]), Layout(model)
        self.values = (split.values if split.values.dtype == torch.uint8 else split.values.float()).contiguous()
        self.full_scale = split.full_scale if split.dynamic else 0.0
        self.batch_size, self.released = (
            min(settings["batch_size"], len(split)),
            settings["optimizer"] == "released_adam",
        )
        k, groups = settings["k"], settings["groups"] or 1
        resample = 0 if settings["resample"] in (None, "all") else settings["resample"]
        if not 0 < self.batch_size * k <= MAX_ROWS or k % groups or not 0 <= resample <= k:
            raise IwaeError(f"The fused back end takes up to {MAX_ROWS:,} samples in a batch. Lower k or batch_size.")
        objective = Objective(
            ESTIMATORS.index(settings["objective"]), k, groups, resample, settings["beta"] or 0, settings["alpha"] or 0
        )
        handle = self.native.trainer_create(ctypes.byref(self.layout.struct), ctypes.byref(objective), self.batch_size)
        if not handle:
            raise out_of_memory()
        self.handle = ctypes.c_void_p(handle)
        weakref.finalize(self, self.native.trainer_destroy, self.handle)

    def load(self, model: Model, moments: Mapping[str, Tensor]) -> None:
        self.native.trainer_load(self.handle, *self._tensors(model, moments))

    def store(self, model: Model, moments: Mapping[str, Tensor]) -> None:
        self.native.trainer_store(self.handle, *self._tensors(model, moments))

    def train(
        self,
        order: NDArray[np.int64],
        keys: EpochKeys,
        finished_steps: int,
        adam: Mapping[str, Any],
        threads: int,
        seconds: float,
    ) -> list[float]:
        """Steps through `order`, at least once, for about `seconds`. Returns each batch's summed bound."""
        settings = AdamSettings(adam["lr"], *adam["betas"], adam["eps"], adam["weight_decay"], self.released)
        fields = {"finished_steps": finished_steps, "seconds": seconds, "adam": settings}
        return self._call(self.native.trainer_run, order, keys, threads, fields)

    def gradient(
        self,
        parameters: Mapping[str, Tensor],
        gradients: Mapping[str, Tensor],
        batch: NDArray[np.int64],
        keys: EpochKeys,
        threads: int,
    ) -> float:
        """Fills `gradients` for the mean loss, and overwrites the packed copy. Returns the batch's summed bound."""
        tensors = self.layout.pointers(parameters), self.layout.pointers(gradients)
        return self._call(self.native.trainer_gradient, batch, keys, threads, {}, *tensors)[0]

    def _call(
        self, function: Any, order: NDArray[np.int64], keys: EpochKeys, threads: int, fields: dict[str, Any], *more: Any
    ) -> list[float]:
        order = np.ascontiguousarray(order, np.int64)
        if order.ndim != 1 or len(order) == 0 or order.min() < 0 or order.max() >= len(self.values) or threads < 1:
            raise IndexError("order should hold rows of the training split, and threads be at least 1")
        bounds = np.empty(math.ceil(len(order) / self.batch_size))
        values = address("the data", self.values, [len(self.values), self.layout.features], self.values.dtype)
        steps = Steps(values, order.ctypes.data, bounds.ctypes.data, len(order), **fields)
        steps.pixel_key, steps.noise_key, steps.resample_key = keys
        steps.full_scale, steps.eight_bit, steps.threads = self.full_scale, self.values.dtype == torch.uint8, threads
        if (count := function(self.handle, ctypes.byref(steps), *more)) < 0:
            raise out_of_memory()
        return bounds[:count].tolist()

    def _tensors(self, model: Model, moments: Mapping[str, Tensor]) -> tuple[Any, Any, Any]:
        pointers = self.layout.pointers
        return pointers(dict(model.named_parameters())), pointers(moments, "/exp_avg"), pointers(moments, "/exp_avg_sq")
