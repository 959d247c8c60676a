"""Starting from stored weights: ours, or a PyTorch file's. The optimiser and the position start anew."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from iwae.core.checkpoint import section
from iwae.core.errors import IwaeError
from iwae.core.files import PathLike
from iwae.core.progress import log
from iwae.core.tensorfile import read_tensors


class WarmStart(NamedTuple):
    epoch: int | None  # as stored in the file
    skipped: dict[str, str]  # each name that was not loaded, and why


def warm_start(model: nn.Module, path: PathLike, *, strict: bool = True) -> WarmStart:
    """Loads weights into a model, or into one of its networks. If `strict`, any mismatch is refused."""
    stored, epoch = _read_weights(Path(path))
    own = model.state_dict()
    if not own.keys() & stored.keys():  # as saved from inside DataParallel or DistributedDataParallel
        stored = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
    skipped = {name: "not in the file" for name in own if name not in stored}
    for name, tensor in stored.items():
        if name not in own:
            skipped[name] = "not in the model"
        elif tensor.shape != own[name].shape:
            skipped[name] = f"{list(tensor.shape)} in the file, {list(own[name].shape)} in the model"
    listing = "".join(f"\n  {name}: {reason}" for name, reason in skipped.items())
    matching = {name: tensor for name, tensor in stored.items() if name not in skipped}
    if not matching or (skipped and strict):
        fix = "Pass strict=False to load the rest." if matching else "No weight matches; check the file and the model."
        raise IwaeError(f"{path} does not match the model:{listing}\n{fix}")
    model.load_state_dict(matching, strict=False)
    when = "" if epoch is None else f", saved at epoch {epoch}"
    log.info(f"Loaded {len(matching)} tensors from {path}{when}." + (f" Skipped:{listing}" if skipped else ""))
    return WarmStart(epoch, skipped)


def _read_weights(path: Path) -> tuple[Mapping[str, Tensor], int | None]:
    if not path.is_file():
        raise IwaeError(f"There is no checkpoint at {path}. Check the path.")
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # safetensors: the header's length, then JSON
            header, tensors = read_tensors(path, "checkpoint")
            return section(tensors, "model/"), header["position"]["epoch"]
    try:
        content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # PyTorch raises many kinds for a damaged or unsafe file
        raise IwaeError(
            f"{path} is damaged, or holds more than tensors and plain values, and loading never runs a file's code. "
            "Save it again as torch.save({'state_dict': model.state_dict()}, path)."
        ) from None
    weights = (
        content.get("state_dict", content.get("model_state_dict", content)) if isinstance(content, Mapping) else None
    )
    if not isinstance(weights, Mapping) or not all(isinstance(tensor, Tensor) for tensor in weights.values()):
        raise IwaeError(f"{path} holds no weights. They should be under the key state_dict or model_state_dict.")
    epoch = next((content[key] for key in ("epoch", "num_epochs") if isinstance(content.get(key), int)), None)
    return weights, epoch
