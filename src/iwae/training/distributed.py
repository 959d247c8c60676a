"""Several processes under `torchrun`. Each takes its share of every global batch."""

import os
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import DistributedSampler


def join(device: torch.device) -> torch.device:
    """Joins the process group that `torchrun` describes, if there is one, and returns this process's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "RANK" in os.environ:
        if device.type == "cuda":
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(device)
        if not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if processes() > 1 else 0


def own_rows(size: int) -> slice:
    return slice(size * rank() // processes(), size * (rank() + 1) // processes())


def total(value: Tensor) -> Tensor:
    dist.all_reduce(value)
    return value


def gather_rows(own: Tensor, size: int) -> Tensor:
    """The global batch's rows, from each process's own."""
    whole, rows = own.new_zeros(size, *own.shape[1:]), own_rows(size)
    whole[rows] = own[: rows.stop - rows.start]
    return total(whole)


def from_first(value: Any) -> Any:
    """Rank 0's value, in every process."""
    box = [value]
    if processes() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def tensors_from_first(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns rank 0's tensors. They go through the CPU, or they would land on rank 0's device everywhere."""
    return from_first({name: tensor.detach().cpu() for name, tensor in tensors.items()})


def divides(source: Any) -> bool:
    """Whether a loader already gives each process examples of its own."""
    samplers = getattr(source, "sampler", None), getattr(getattr(source, "batch_sampler", None), "sampler", None)
    return processes() > 1 and any(isinstance(sampler, DistributedSampler) for sampler in samplers)
