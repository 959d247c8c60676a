"""A device made of the CPU, with the rules of Apple's, which are the strictest. It counts the host's waits for it."""

from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("mps", 0)
WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "equal"}
TAKE_BOTH = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "reshape_as"}
ABSENT = {"numpy", "__array__", "linalg_eigh"}


class WrongDevice(AssertionError):
    pass


def on_device(tensor):
    """The mark is on the storage, so views and parameters keep it."""
    return getattr(tensor.untyped_storage(), "pretended", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class PretendDevice(TorchFunctionMode):
    def __init__(self, memory=2**30):
        super().__init__()
        self.waits, self.memory = 0, mock.patch.object(torch.mps, "recommended_max_memory", lambda: memory)

    def __enter__(self):
        self.memory.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.memory.stop()
        return super().__exit__(*error)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        there = any(map(on_device, tensors_in((args, kwargs))))
        if name == "_parse_to":
            return function(*args, **kwargs)
        if function == Tensor.device.__get__ and there:
            return DEVICE
        if function == Tensor.is_cpu.__get__:
            return not there
        if name in ("to", "cpu", "as_tensor") and isinstance(args[0], Tensor):
            return self.move(name, *args, **kwargs)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == DEVICE.type, "cpu"
            self.waits += there and name in ("tensor", "as_tensor")
        elif there:
            self.check(name, args, kwargs)
        if there and kwargs.get("generator") is not None:
            raise WrongDevice(f"{name} draws on the device with a generator of the CPU")
        result = function(*args, **kwargs)
        return self.marked(result, name) if there and name != "copy_" else result

    def check(self, name, args, kwargs):
        self.waits += name in WAITS
        if name in ABSENT:
            raise WrongDevice(f"the device has no {name}")
        if name in ("__getitem__", "__setitem__") and on_device(args[0]):  # indices may be anywhere
            self.waits += any(not on_device(index) or index.dtype == torch.bool for index in tensors_in(args[1]))
            args = args[2:] if tensors_in(args[1]) else ()
        if name not in TAKE_BOTH and any(t.ndim and not on_device(t) for t in tensors_in((args, kwargs))):
            raise WrongDevice(f"{name} mixes the device with the CPU")

    def move(self, name, tensor, *args, **kwargs):
        if kwargs.get("non_blocking") and not tensor.ndim:  # Adam sends its rate to the device that C++ sees
            return tensor
        if args and isinstance(args[0], Tensor):
            there, dtype = on_device(args[0]), args[0].dtype
        else:
            device, dtype = torch._C._nn._parse_to(*args, **{k: v for k, v in kwargs.items() if k != "copy"})[:2]
            there = name != "cpu" and (on_device(tensor) if device is None else device.type == DEVICE.type)
        self.waits += on_device(tensor) != there  # a copy in either direction
        moved = tensor.to(dtype or tensor.dtype, copy=there != on_device(tensor) or kwargs.get("copy", False))
        return self.marked(moved, name) if there else moved

    def marked(self, result, name):
        for tensor in tensors_in(result):
            if tensor.dtype == torch.float64:
                raise WrongDevice(f"{name} makes float64 on the device")
            tensor.untyped_storage().pretended = True
        return result
