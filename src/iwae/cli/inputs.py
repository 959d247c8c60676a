"""Opening the models and the data that a command names."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ruamel.yaml import YAML, YAMLError

from iwae.base import large_arrays
from iwae.base.devices import resolve_device
from iwae.base.errors import IwaeError
from iwae.base.progress import log, silenced
from iwae.base.validation import check_choice
from iwae.data.dataset import Data
from iwae.data.inputs import model_input
from iwae.data.readers.archives import load_single
from iwae.data.readers.examples import Request
from iwae.data.readers.images import read_images
from iwae.data.readers.load import load_dataset, load_like, names_builtin, training_data
from iwae.data.readers.matching import read_like, training_options
from iwae.data.readers.options import DataOptions
from iwae.data.schema import Schema
from iwae.data.seen_rows import seen_among
from iwae.data.splits import Split
from iwae.models import checkpoint
from iwae.models.model import Model
from iwae.models.run import Run


def open_run(path: Path, paths: dict[str, str], device: str = "cpu") -> Run:
    if path.is_dir():
        path /= "best.safetensors" if (path / "best.safetensors").exists() else "last.safetensors"
        log.info(f"Using {path}.")
    run = checkpoint.load_named(path, paths)
    run.model.to(resolve_device(device))
    return run


def own_paths(encoder: str | None, decoder: str | None, pairs: list[str] | None) -> dict[str, str]:
    """The import path of each part that the user wrote."""
    import_from_here()
    paths = {"encoder": encoder, "decoder": decoder} | dict(pair.partition("=")[::2] for pair in pairs or ())
    for role in paths:
        check_choice("--own", role, ["network", "prior", "likelihood", "encoder", "decoder"])
    return {role: path for role, path in paths.items() if path}


def import_from_here() -> None:
    sys.path += [str(Path.cwd()), str(Path.cwd() / "networks")]


def read_value(text: str, flag: str) -> Any:
    try:
        return text if text in (".", ",", "-", "?") else YAML(typ="safe").load(text)
    except YAMLError:
        raise IwaeError(f"Cannot read the value in {flag} {text}. Write lists as [28,20].") from None


def reading_options(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    options = {name: value for name, value in flags.items() if value is not None}
    for pair in pairs or ():
        key, separator, value = pair.partition("=")
        if not separator:
            raise IwaeError(f"--read takes KEY=VALUE, not {pair!r}.")
        if key.startswith("types."):
            kind = read_value(value, "--read") if value.startswith("[") else value
            options["types"] = (options.get("types") or {}) | {key.removeprefix("types."): kind}
            continue
        check_choice("--read", key, list(DataOptions.model_fields))
        options[key] = read_value(value, "--read")
    return options


def open_splits(model: Model, source: str | None, options: dict[str, Any], divided: bool = False) -> dict[str, Split]:
    """Returns the splits of a built-in set, or of the model's training source under any name.

    Other data are one split, named "". Rows in them that the model was trained on form the split `train`.
    """
    schema = model.schema
    if source is None and not schema.builtin:
        raise IwaeError(f"Name the data with --data. This model was trained on {schema.name}.")
    source, likelihood = source or schema.name, dict[str, Any](likelihood=schema.likelihood)
    data: Data | None
    if names_builtin(source):
        data = load_dataset(source, **(options if schema.table else likelihood | options))
        is_its_own = schema.builtin and source == schema.name
    else:
        with silenced():
            data = training_data(Path(source), schema, **options)
        is_its_own = data is not None
        data = data or (load_like(Path(source), schema, **likelihood | options) if divided else None)
    if data is None:
        splits = {"": read_like(Path(source), schema, **options)}
    else:
        splits = {name: model_input(split, schema) for name, split in data.splits().items()}
    return splits if is_its_own and len(model.seen_rows) < 2 else _without_seen_rows(model, splits, source)


def open_examples(model: Model, source: str | None, options: dict[str, Any]) -> Split:
    """Returns all the examples of a file or folder in their order, or the test split of a built-in set."""
    if source is None or names_builtin(source):
        return open_splits(model, source, options)["test"]
    return read_like(Path(source), model.schema, **options)


def open_mask(path: Path, schema: Schema) -> np.ndarray:
    """Returns a .npy file's nonzero values or, as [images, height, width], the light pixels of an image or a folder."""
    if not path.exists():
        raise IwaeError(f"There is no mask at {path}. Check the path.")
    if path.suffix.lower() == ".npy" or schema.image_shape is None:
        mask = load_single(path) != 0
    else:
        size = schema.image_shape[1:]
        pixels = read_images(path, Request(DataOptions(image_shape=[1, *size]))).values
        mask = (pixels > pixels.max() / 2).reshape(-1, *size)
    if not mask.any():
        raise IwaeError(f"{path} marks no pixel. Make it white, or nonzero, where the model is to draw.")
    return mask


def given_label(pairs: list[str] | None, schema: Schema) -> str | None:
    """Returns the class that --given names, as `label` or under the name of the training data's label column."""
    if not pairs:
        return None
    if not schema.classes:
        raise IwaeError("--given needs a model that knows the labels, and this one does not. Train with --conditional.")
    key, separator, name = pairs[0].partition("=")
    keys = ["label", str(training_options(schema).get("label_column") or "label").casefold()]
    if len(pairs) > 1 or not separator or key.strip().casefold() not in keys:
        raise IwaeError(f"For this model --given takes one class, as in --given label={schema.classes[0]}.")
    return name


def _without_seen_rows(model: Model, splits: dict[str, Split], source: str) -> dict[str, Split]:
    """Moves the training rows out of the splits that count as held out."""
    if not model.seen_rows:
        log.info(f"This model keeps no record of its training rows, so any that {source} holds count as unseen.")
    for name in [name for name in splits if name != "train"]:
        if (seen := seen_among(model.seen_rows, split := splits[name])).any():
            log.warning(
                f"{seen.sum():,} of the {len(split):,} {name + ' ' * bool(name)}examples of {source} were in "
                "this model's training data, so they are left out of any test figure."
            )
            del splits[name]
            splits["train"] = joined([*filter(None, [splits.get("train")]), split[seen]])
            splits |= {} if seen.all() else {name: split[~seen]}
    return splits


def is_divided(split: str | None) -> bool:
    """Whether --split asks for any source to be split as the training data were."""
    return split not in (None, "all")


def choose_splits(
    splits: dict[str, Split], split: str | None, examples: int | None = None, seed: int = 0
) -> dict[str, Split]:
    """Returns the split of this name, by default the held-out examples, or else all. Each has at most `examples`."""
    if split != "all":
        split = split or ("" if "" in splits else "test")
        if split not in splits:
            raise IwaeError(
                f"The data have no {split} split. Choose --split {' or '.join([*filter(None, splits), 'all'])}."
            )
        splits = {split: splits[split]}
    splits = {name: part.subset(examples, seed) for name, part in splits.items()}
    log.info(f"Using {', '.join(f'{len(part):,} {name}'.strip() + ' examples' for name, part in splits.items())}.")
    return splits


def joined(splits: Iterable[Split]) -> Split:
    first, *others = parts = list(splits)
    if not others:
        return first
    columns = ([getattr(part, name) for part in parts] for name in ("rows", "labels", "ids"))
    rest: Any = [None if any(own is None for own in column) else np.concatenate(column) for column in columns]
    values = [part.values.numpy() for part in parts]
    whole = large_arrays.empty((sum(map(len, parts)), *first.shape[1:]), np.result_type(*values))
    return Split(torch.from_numpy(np.concatenate(values, out=whole)), first.schema, *rest)
