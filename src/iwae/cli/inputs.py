"""Opening the models and the data that a command names."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ruamel.yaml import YAML, YAMLError

from iwae.core import checkpoint
from iwae.core.architectures import by_import_path
from iwae.core.data import Data, Description, Split
from iwae.core.devices import resolve_device
from iwae.core.errors import IwaeError
from iwae.core.model import Model
from iwae.core.progress import log
from iwae.core.run import Run
from iwae.core.tensorfile import read_tensors
from iwae.core.validation import check_choice
from iwae.sources.builtin import BUILTIN
from iwae.sources.load import load_dataset, load_examples
from iwae.sources.options import DataOptions
from iwae.sources.own.read import source_name


def open_run(path: Path, encoder: str | None = None, decoder: str | None = None, device: str = "cpu") -> Run:
    if path.is_dir():
        path /= "best.safetensors" if (path / "best.safetensors").exists() else "last.safetensors"
        log.info(f"Using {path}.")
    header, model = read_tensors(path, "checkpoint")[0], None
    if header["architecture"]["kind"] == "custom":
        description, (latent, *upper) = Description.from_json(header["data"]), header["architecture"]["latent"]
        if description.features is None or upper:
            raise IwaeError(
                f"{path} was built in Python from parts that no flag names. Open it with iwae.load(path, model)."
            )
        if not (encoder or decoder):
            raise IwaeError(
                f"{path} holds its author's own networks, and a checkpoint never runs code. "
                "Name them with --encoder MODULE:CLASS and --decoder MODULE:CLASS."
            )
        blank = Split(torch.zeros(2, description.features), description, np.arange(2))
        model = own_networks(Data(blank), encoder, decoder, latent or 50)
    run = checkpoint.load(path, model)
    run.model.to(resolve_device(device))
    return run


def own_networks(data: Data, encoder: str | None, decoder: str | None, latent: int, seed: int = 0) -> Model:
    if encoder is None or decoder is None:
        raise IwaeError("Give both --encoder and --decoder.")
    sys.path += [str(Path.cwd()), str(Path.cwd() / "networks")]
    return by_import_path(data, encoder, decoder, latent, seed)


def reading_options(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    options = {name: value for name, value in flags.items() if value is not None}
    for pair in pairs or ():
        key, separator, value = pair.partition("=")
        if not separator:
            raise IwaeError(f"--read takes KEY=VALUE, not {pair!r}.")
        check_choice("--read", key, list(DataOptions.model_fields))
        try:
            options[key] = value if value in (".", ",") else YAML(typ="safe").load(value)
        except YAMLError:
            raise IwaeError(f"Cannot read the value in --read {pair}. Write lists as [28,20].") from None
    return options


def open_splits(model: Model, source: str | None, options: dict[str, Any], divided: bool = False) -> dict[str, Split]:
    """The splits of a built-in set or of the model's own training source. Other data are one split, named ""."""
    description = model.description
    if source is None and not description.builtin:
        raise IwaeError(f"Name the data with --data. This model was trained on {description.name}.")
    source = source or description.name
    likelihood: dict[str, Any] = {"likelihood": description.likelihood}
    if source in BUILTIN or not (Path(source).exists() or Path(source).suffix):
        return load_dataset(source, **likelihood | options).splits()
    stored = json.loads(description.reading)
    if divided:
        return load_dataset(Path(source), **stored | likelihood | options).splits()
    if source_name(Path(source)) == description.name:
        with suppress(IwaeError):  # another file of the same name, which is read afresh below
            data = load_dataset(Path(source), **stored | options)
            if data.description.train_hash == description.train_hash:
                return data.splits()
    # New data may lack the id or the label column of the training data.
    for kept in (("id_column", "label_column"), ("id_column",), ("label_column",)):
        if all(name in stored for name in kept):
            with suppress(IwaeError):
                return {"": load_examples(Path(source), description, **{name: stored[name] for name in kept} | options)}
    return {"": load_examples(Path(source), description, **options)}


def choose_splits(
    model: Model, source: str | None, split: str | None, options: dict[str, Any], examples: int | None = None
) -> dict[str, Split]:
    splits = open_splits(model, source, options, divided=split not in (None, "all"))
    if split != "all" and "" not in splits:
        split = split or "test"
        if split not in splits:
            raise IwaeError(f"The data have no {split} split. Choose --split {' or '.join([*splits, 'all'])}.")
        splits = {split: splits[split]}
    splits = {name: part[:examples] for name, part in splits.items()}
    log.info(
        "Using "
        + ", ".join(f"{len(part):,} {name + ' ' if name else ''}examples" for name, part in splits.items())
        + "."
    )
    return splits


def joined(splits: dict[str, Split]) -> Split:
    first, *others = splits.values()
    if not others:
        return first
    values, rows = (
        torch.cat([part.values for part in splits.values()]),
        np.concatenate([part.rows for part in splits.values()]),
    )
    return Split(values, first.description, rows)


def check_output(path: Path | None, suffixes: list[str], *inputs: Path | str | None) -> None:
    """Before the work, so that a wrong name costs no time, and no input is written over."""
    if path is not None and path.suffix.lower() not in suffixes:
        raise IwaeError(
            f"Cannot write {path} for this model and command. Use a name that ends in {' or '.join(suffixes)}."
        )
    if path is not None and any(source and Path(source).resolve() == path.resolve() for source in inputs):
        raise IwaeError(f"{path} is also an input of this command. Choose another name for the output.")
