"""Work that is captured once in a CUDA graph, and then replayed without Python."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from iwae.base.progress import log

DEVICE_TYPES = ("cuda",)


class Replayed:
    """`work` must never wait for the device, and all that changes from call to call must be in tensors on it.

    The first call really works, which also sets up what CUDA's libraries cannot while a graph is captured.
    """

    def __init__(self, work: Callable[[Sequence[Tensor]], Tensor]) -> None:
        self.work, self.refused = work, False
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        if self.refused:
            return self.work(inputs)
        with torch.cuda.device(inputs[0].device):
            if self.graph is None:
                return self._work_and_capture(inputs)
            for captured, new in zip(self.inputs, inputs, strict=True):
                captured.copy_(new)
            self.graph.replay()
            return self.output.clone()

    def _work_and_capture(self, inputs: Sequence[Tensor]) -> Tensor:
        self.inputs, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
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
