"""Starting from stored weights: ours, or a PyTorch file's. The optimiser and the position start anew."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from iwae.base.errors import IwaeError
from iwae.base.files import PathLike
from iwae.base.progress import log
from iwae.base.tensorfile import read_tensors, section
from iwae.data.schema import Schema
from iwae.models.checkpoint import design_differences, stored_seen_rows
from iwae.models.likelihoods import OPTIONAL_STATISTICS
from iwae.models.model import Model
from iwae.sheets.names import find_columns

OPTIONAL = [f"likelihood.{name}" for name in OPTIONAL_STATISTICS]


class WarmStart(NamedTuple):
    epoch: int | None  # as stored in the file
    skipped: dict[str, str]  # each name that was not loaded, and why


def warm_start(model: nn.Module, path: PathLike, *, strict: bool = True) -> WarmStart:
    """Loads stored weights into a model. The optimiser and the count of epochs start anew.

    Args:
        model: A model, or one of its networks.
        path: One of our checkpoints, or a PyTorch file with a `state_dict`. No code in it is run.
        strict: Whether to refuse any mismatch, or else to load what matches.

    Returns:
        The stored `.epoch`, and the names that were `.skipped`, each with the reason.
    """
    stored, epoch, header = _read_weights(Path(path))
    own = model.state_dict()
    if not own.keys() & stored.keys():  # as saved from inside DataParallel or DistributedDataParallel
        stored = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
    if isinstance(model, Model):
        stored = _for_the_same_data(stored, header, model, path, strict) if header else stored
        own = {name: tensor for name, tensor in own.items() if name not in OPTIONAL}  # the file's take their place
    statistics = {name: stored.pop(name) for name in OPTIONAL if name in stored and isinstance(model, Model)}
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
    if isinstance(model, Model) and all(_fits(tensor, model) for tensor in statistics.values()):
        model.likelihood.take_statistics(statistics, model.like)
    model.load_state_dict(matching, strict=False)
    if isinstance(model, Model):
        model.seen_rows, model.usual_images = model.seen_rows + header.get("seen_rows", ()), None
    when = "" if epoch is None else f", saved at epoch {epoch}"
    log.info(f"Loaded {len(matching)} tensors from {path}{when}." + (f" Skipped:{listing}" if skipped else ""))
    return WarmStart(epoch, skipped)


def _for_the_same_data(
    stored: dict[str, Tensor], header: dict[str, Any], model: Model, path: PathLike, strict: bool
) -> dict[str, Tensor]:
    """The weights, for the model's order of columns. Refuses those that would read its data as something else."""
    theirs, ours = Schema.from_json(header["data"]), model.schema
    differences = [found for found in design_differences(header, model) if found.startswith("its likelihood")]
    if theirs.features == ours.features and theirs.image_shape and ours.image_shape not in (None, theirs.image_shape):
        differences.append(f"its images are {theirs.image_shape}, not {ours.image_shape}")
    if theirs.classes and ours.classes not in (None, theirs.classes):
        differences.append(f"its classes are {', '.join(theirs.classes)}")
    if theirs.columns and ours.columns and theirs.features == ours.features:
        try:
            order = find_columns(theirs.columns, ours.columns, "It")
            stored = stored if order == sorted(order) else _reordered(stored, order, model, theirs.columns)
        except IwaeError as error:
            differences.append(str(error).rstrip("."))
    if differences and strict:
        raise IwaeError(
            f"{path} does not match the model: {'; '.join(differences)}. strict=False loads it all the same."
        )
    for difference in differences:
        log.warning(f"{path} does not match the model: {difference}.")
    return stored


def _reordered(stored: dict[str, Tensor], order: list[int], model: Model, columns: Sequence[str]) -> dict[str, Tensor]:
    if not (axes := model.column_axes()):
        raise IwaeError(f"its columns are in another order, which these networks cannot follow: {', '.join(columns)}")
    fitting = {name: axis for name, axis in axes.items() if name in stored and stored[name].ndim > axis}
    return stored | {name: stored[name].index_select(axis, torch.tensor(order)) for name, axis in fitting.items()}


def _fits(statistic: Tensor, model: Model) -> bool:
    return statistic.numel() in (1, model.schema.features)


def _read_weights(path: Path) -> tuple[dict[str, Tensor], int | None, dict[str, Any]]:
    if not path.is_file():
        raise IwaeError(f"There is no checkpoint at {path}. Check the path.")
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # safetensors: the header's length, then JSON
            header, tensors = read_tensors(path, "checkpoint")
            header["seen_rows"] = stored_seen_rows(header, tensors)
            return section(tensors, "model/"), header["position"]["epoch"], header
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
    return dict(weights), epoch, {}
