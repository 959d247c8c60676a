"""Checkpoints: a model, and all that training needs to go on. Equal numbers give equal bytes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from iwae.base.errors import DivergedError, IwaeError
from iwae.base.files import PathLike
from iwae.base.import_paths import label
from iwae.base.listing import first_few
from iwae.base.tensorfile import read_tensors, section, write_tensors
from iwae.data.schema import Schema
from iwae.data.seen_rows import SeenRows
from iwae.models.architectures import assemble, own_parts
from iwae.models.model import Model, check_model
from iwae.models.run import Position, Run
from iwae.models.unit_removal import set_linear


def save(run: Run | Model, path: PathLike) -> None:
    """Writes a run, or a model alone, as a checkpoint. An earlier file is replaced only once the new one is whole.

    Args:
        run: What `fit` returned, or a model.
        path: By convention it ends in `.safetensors`.
    """
    write_tensors(path, "checkpoint", *contents(run))


def contents(run: Run | Model) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the header and the tensors of a checkpoint. They are the run's own, and no copies."""
    run = Run(run) if isinstance(run, Model) else run
    if not isinstance(run, Run):
        raise IwaeError(f"iwae.save takes a run or a model and then a path, not a {type(run).__name__}.")
    check_model(model := run.model)
    if not all(tensor.isfinite().all() for tensor in (*model.parameters(), *run.optimizer_state.values())):
        raise DivergedError(run.step, run=run)
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    tensors |= {f"optimizer/{name}": tensor for name, tensor in run.optimizer_state.items()}
    tensors |= {f"objective/{name}": tensor for name, tensor in run.objective_state.items()}
    for number, record in enumerate(model.seen_rows):
        tensors[f"seen_rows/{number}"] = torch.frombuffer(bytearray(record.bits), dtype=torch.uint8)
    if "rows" not in run.table_state:  # format 2 kept training rows there, and no new file may hold them
        tensors |= {f"table/{name}": tensor for name, tensor in run.table_state.items()}
    if model.usual_images is not None:
        tensors["usual_images"] = torch.tensor(model.usual_images)
    if run.carried is not None:
        tensors["carried"] = run.carried
    header = {
        "architecture": model.architecture,
        "units": model.units,
        "data": asdict(model.schema),
        "settings": run.settings,
        "position": asdict(run.position),
        "history": run.history,
        "hook_state": run.hook_state,
        "seen_rows": [[record.hashes, record.repeated_share] for record in model.seen_rows],
    }
    if run.own_optimizer is not None:
        header["own_optimizer"] = run.own_optimizer
    return header, tensors


def load(path: PathLike, model: Model | None = None) -> Run:
    """Reads a checkpoint of this or any earlier release.

    Args:
        path: A file that `save`, a run folder or the pipeline wrote.
        model: For your own networks, a model that is built like the saved one, because a file never names code to
            run. The result holds a copy of it, with the stored weights.

    Returns:
        The run, with `.model`. Pass it to `fit` to go on training.
    """
    header, tensors = read_tensors(path, "checkpoint")
    schema = Schema.from_json(header["data"])
    if model is not None:
        check_model(model)
        if differences := design_differences(header, model):
            raise _mismatch(path, differences)
        model = copy.deepcopy(model)
        model.schema = schema
    elif own := own_parts(header["architecture"]):
        raise IwaeError(
            f"{path} holds a model with its author's own {' and '.join(own)}, and a checkpoint never runs code. "
            "Build the same model, then call iwae.load(path, model=that_model)."
        )
    else:
        model = assemble(header["architecture"], schema)
    _load_weights(model, section(tensors, "model/"), header, path)
    model.seen_rows = stored_seen_rows(header, tensors)
    model.usual_images = tensors["usual_images"].numpy() if "usual_images" in tensors else None
    position, optimizer_state = Position(**header["position"]), section(tensors, "optimizer/")
    return Run(
        model,
        position,
        header["history"],
        header["settings"],
        optimizer_state,
        tensors.get("carried"),
        header["hook_state"],
        header.get("own_optimizer"),
        section(tensors, "table/"),
        section(tensors, "objective/"),
    )


def stored_seen_rows(header: dict[str, Any], tensors: Mapping[str, Tensor]) -> tuple[SeenRows, ...]:
    records = enumerate(header.get("seen_rows", ()))
    return tuple(SeenRows(tensors[f"seen_rows/{number}"].numpy().tobytes(), *rest) for number, rest in records)


def design_differences(header: dict[str, Any], model: Model) -> list[str]:
    """Returns how a stored design differs from the model's, in ways that the weights' shapes need not show."""
    stored = {"likelihood": header["data"]["likelihood"]} | header["architecture"]
    own = {"likelihood": model.schema.likelihood} | model.architecture
    parts = ["likelihood", "prior", "posterior"] if header["format"] > 1 else ["likelihood"]
    pairs = {part: [design.get(part, "normal") for design in (stored, own)] for part in parts}
    return [f"its {part} is {label(was)}, not {label(now)}" for part, (was, now) in pairs.items() if was != now]


def _load_weights(model: Model, weights: dict[str, Tensor], header: dict[str, Any], path: PathLike) -> None:
    model.likelihood.take_statistics(weights, model.like)
    sizes = [None if units is None else len(units) for units in header["units"]]
    if sizes != header["architecture"]["latent"] and header["architecture"]["latent"] == model.architecture["latent"]:
        _shrink(model, weights)  # pruned
    expected = model.state_dict()
    problems = [f"{name} is missing" for name in expected if name not in weights]
    problems += [f"{name} is not in the model" for name in weights if name not in expected]
    problems += [
        f"{name} is {list(weights[name].shape)}, not {list(tensor.shape)}"
        for name, tensor in expected.items()
        if name in weights and weights[name].shape != tensor.shape
    ]
    if problems:
        raise _mismatch(path, problems)
    model.to(weights[next(model.named_parameters())[0]].dtype).load_state_dict(weights)
    model.set_units(header["units"])


def _mismatch(path: PathLike, differences: list[str]) -> IwaeError:
    shown = "; ".join(first_few(differences, 5))
    return IwaeError(f"{path} does not match the model: {shown}. Build the model as it was saved.")


def _shrink(model: Model, weights: dict[str, Tensor]) -> None:
    for name, own in model.state_dict(keep_vars=True).items():
        if name in weights and weights[name].shape != own.shape:
            owner, _, attribute = name.rpartition(".")
            module, stored = model.get_submodule(owner), weights[name].to(own)
            if attribute == "weight" and stored.ndim > 1:
                set_linear(module, stored, None)
            else:
                setattr(
                    module,
                    attribute,
                    nn.Parameter(stored, own.requires_grad) if isinstance(own, nn.Parameter) else stored,
                )


def load_named(path: PathLike, paths: Mapping[str, str]) -> Run:
    """Reads a checkpoint, building the user's own parts from the import paths that they have typed."""
    header = read_tensors(path, "checkpoint")[0]
    design, schema, own = header["architecture"], Schema.from_json(header["data"]), own_parts(header["architecture"])
    if not own:
        return load(path)
    roles = [role for role in own if role != "networks"]
    if "networks" in own:
        roles += ["network"] if "latent_argument" in design or "network" in paths else ["encoder", "decoder"]
    if schema.features is None or ("encoder" in roles and len(design["latent"]) > 1):
        raise IwaeError(
            f"{path} was built in Python from parts that no flag names. Open it with iwae.load(path, model)."
        )
    if missing := [role for role in roles if role not in paths]:
        flags = (f"--{role} " if role.endswith("coder") else f"--own {role}=" for role in missing)
        raise IwaeError(
            f"{path} holds its author's own {' and '.join(own)}, and a checkpoint never runs code. "
            f"Name them with {' and '.join(flag + 'MODULE:CLASS' for flag in flags)}."
        )
    return load(path, assemble(design, schema, {role: paths[role] for role in roles}))
