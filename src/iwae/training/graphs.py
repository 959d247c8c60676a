"""Work that is captured once in a CUDA graph, and then replayed without Python."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from iwae.base.progress import log

DEVICE_TYPES = ("cuda",)


class Replayed:
    """Captures `work` in a CUDA graph at its first call, and replays it at later ones.

    `work` must never wait for the device, and all that changes from call to call must be in tensors on it.

    The first call really works, which also sets up what CUDA's libraries cannot while a graph is captured. Later calls
    return the same tensors each time, with new values.
    """

    def __init__(self, work: Callable[[dict[str, Tensor]], list[Any]]) -> None:
        self.work, self.refused = work, False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: dict[str, Tensor]) -> list[Any]:
        if self.refused:
            return self.work(inputs)
        with torch.cuda.device(next(iter(inputs.values())).device):
            if self.graph is None:
                return self._work_and_capture(inputs)
            for name, new in inputs.items():
                self.inputs[name].copy_(new)
            self.graph.replay()
            return self.output

    def _work_and_capture(self, inputs: dict[str, Tensor]) -> list[Any]:
        self.inputs, graph = {name: tensor.clone() for name, tensor in inputs.items()}, torch.cuda.CUDAGraph()
        usual, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(usual)
        with torch.cuda.stream(side):  # which also restores the usual stream after a failed capture
            first = self.work(self.inputs)
            try:
                with torch.cuda.graph(graph, stream=side):
                    self.output = self.work(self.inputs)
                self.graph = graph
            except RuntimeError as error:
                cause = str(error).strip().partition("\n")[0]
                log.warning(f"CUDA could not capture the steps ({cause}). They run one by one, with the same result.")
                self.refused = True
        usual.wait_stream(side)
        return first


@contextmanager
def capturable(optimizers: Sequence[Any]) -> Iterator[None]:
    """Lets PyTorch's Adam run inside a graph. Its fused form computes the same with or without that option."""
    groups = [optimizer.param_groups[0] for optimizer in optimizers]
    try:
        for group in groups:
            group["capturable"] = True
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            yield
    finally:
        for group in groups:
            group["capturable"] = False
