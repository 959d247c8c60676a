"""The container of every stored file: safetensors, with a format version and a hash of the content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from iwae.base import large_arrays
from iwae.base.errors import IwaeError
from iwae.base.files import PathLike, replacing, write_bytes

FORMAT_VERSION = 3  # each version adds keys to the headers, and readers give those that are absent their defaults
BLOCK_BYTES = 2**24


def write_tensors(path: PathLike, kind: str, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    is_large = kind == "data" and large_arrays.is_large(sum(tensor.nbytes for tensor in tensors.values()))
    stored = {name: tensor.contiguous() if is_large else _standalone(tensor) for name, tensor in tensors.items()}
    content = {**header, "kind": kind, "format": FORMAT_VERSION}
    # One metadata key, because safetensors writes several in no fixed order.
    metadata = {"iwae": _as_json({**content, "sha256": _digest(content, stored)})}
    if not is_large:
        write_bytes(path, safetensors.torch.save(stored, metadata))
        return
    with replacing(path) as file:
        try:
            safetensors.torch.save_file(stored, file.name, metadata)
        except safetensors.SafetensorError as error:
            raise IwaeError(f"Cannot write {path}: {error}. Check that its disk has room.") from None


def read_tensors(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    damaged = "Restore it from a copy, or delete it and make it again."
    right_path = f"Give the path of a {kind} file."
    try:
        # Mapping a file for PyTorch would open it a second time, when training may have replaced it.
        framework, backend = ("numpy", "mmap") if kind == "data" else ("pt", "pread")
        with safetensors.safe_open(path, framework, backend=backend) as file:
            text = (file.metadata() or {}).get("iwae")
            header = None if text is None else json.loads(text)
            tensors = {name: _read(file, name, kind) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, OSError) as error:
        if not Path(path).is_file():
            raise IwaeError(f"There is no {kind} file at {path}. Check the path.") from None
        if Path(path).suffix != ".safetensors":  # perhaps the user's data, which they must not be told to delete
            raise IwaeError(f"{path} is not an iwae {kind} file, or not a whole one. {right_path}") from None
        raise IwaeError(f"{path} is truncated, corrupt or not an iwae {kind} file ({error}). {damaged}") from None
    if not isinstance(header, dict):
        raise IwaeError(f"{path} is a safetensors file, but iwae did not write it. {right_path}")
    if isinstance(header.get("format"), int) and header["format"] > FORMAT_VERSION:
        raise IwaeError(
            f"{path} has format version {header['format']}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade iwae to a newer release to open it."
        )
    if header.pop("sha256", None) != _digest(header, tensors):
        raise IwaeError(f"{path} is corrupt: its content does not match its checksum. {damaged}")
    if header["kind"] != kind:
        raise IwaeError(f"{path} is a {header['kind']} file. {right_path}")
    return header, tensors


def section(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _standalone(tensor: Tensor) -> Tensor:
    """A copy, because safetensors refuses tied weights."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)


def _read(file: Any, name: str, kind: str) -> Tensor:
    """Data may be larger than memory, so they are read in blocks."""
    if kind != "data":
        return file.get_tensor(name).clone()
    stored = file.get_slice(name)
    shape, first = stored.get_shape(), stored[:1]
    values, step = large_arrays.empty(shape, first.dtype), max(1, BLOCK_BYTES // first.nbytes)
    for start in range(0, len(values), step):
        values[start : start + step] = stored[start : min(start + step, len(values))]
    return torch.from_numpy(values)


def _as_json(content: Any) -> str:
    return json.dumps(content, sort_keys=True, separators=(",", ":"))


def _digest(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(_as_json(header).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(_as_json([name, str(tensor.dtype), list(tensor.shape)]).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
