"""Opening the models and the data that a command names."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ruamel.yaml import YAML, YAMLError

from iwae.base.devices import resolve_device
from iwae.base.errors import IwaeError
from iwae.base.progress import log, silenced
from iwae.base.validation import check_choice
from iwae.data.inputs import model_input
from iwae.data.readers.load import load_dataset, names_builtin
from iwae.data.readers.matching import load_like, read_like, training_data
from iwae.data.readers.options import DataOptions
from iwae.data.readers.read import source_name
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
    """The splits of a built-in set or of the model's own training source. Other data are one split, named ""."""
    schema = model.schema
    if source is None and not schema.builtin:
        raise IwaeError(f"Name the data with --data. This model was trained on {schema.name}.")
    source = source or schema.name
    data, likelihood = None, dict[str, Any](likelihood=schema.likelihood)
    if names_builtin(source):
        data = load_dataset(source, **(options if schema.table else likelihood | options))
    elif divided:
        data = load_like(Path(source), schema, **likelihood | options)
    elif source_name(Path(source)) == schema.name:
        with silenced():
            data = training_data(Path(source), schema, **options)
    if data is None:
        return {"": read_like(Path(source), schema, **options)}
    return {name: model_input(split, schema) for name, split in data.splits().items()}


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
    return Split(values, first.schema, rows)
