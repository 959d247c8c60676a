"""CUDA graphs for the pretended device. A capture changes nothing, and a replay repeats its kernels on the same memory
with the same numbers, and runs none of the captured Python."""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from iwae.training import graphs
from tests.devices.pretend import DEVICE, tensors_in


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs, arguments = kwargs or {}, kernel._schema.arguments
        if kernel.is_view or torch.Tag.inplace_view in kernel.tags or kernel.namespace == "profiler":
            return kernel(*args, **kwargs)
        given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
        written = tensors_in([given.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write])
        self.overwritten += [(tensor.data, tensor.data.clone()) for tensor in written]
        result = kernel(*args, **kwargs)
        call = tree_map_only(torch.Tensor, lambda tensor: tensor.data, (args, kwargs, [] if written else result))
        self.kernels.append((kernel, *call))
        return result

    def replay(self):
        with torch._C.DisableTorchFunction():
            for kernel, args, kwargs, outputs in self.kernels:
                for output, new in zip(tensors_in(outputs), tensors_in(kernel(*args, **kwargs)), strict=False):
                    output.copy_(new)


def pretend_graphs(device, monkeypatch):
    @contextmanager
    def capture(graph, stream):
        waits = device.waits
        try:
            with graph:
                yield
        finally:
            for tensor, before in reversed(graph.overwritten):
                tensor.copy_(before)
        if device.waits > waits:
            raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs, "DEVICE_TYPES", (DEVICE.type,))
    stand_ins = {"CUDAGraph": Graph, "graph": capture, "device": nullcontext, "stream": nullcontext}
    for name, stand_in in (stand_ins | {"Stream": mock.Mock(), "current_stream": mock.Mock()}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
