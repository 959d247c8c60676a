"""Sub-commands that train, or that take over from the authors' program."""

import inspect
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.base.files import check_writable
from iwae.cli import options as o
from iwae.training.settings import OWN_CODE, SETTING_NAMES, Settings

Preset = Literal["quick", "paper", "smoke"]


def with_a_flag_for_each_setting(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command that takes `**settings` a flag for each field of `Settings`."""
    flags = []
    for name in SETTING_NAMES:
        field = Settings.model_fields[name]
        option = Option(*["--k", "-k"] * (name == "k"), help=field.description, show_default=False)
        kind: Any = str if name in (*OWN_CODE, "resample") else next(iter(get_args(field.annotation)), field.annotation)
        kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
        kind = list[str] if name == "augment" else kind
        annotation = Annotated[kind | None, option]
        flags.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    *own, _ = inspect.signature(command).parameters.values()
    vars(command)["__signature__"] = inspect.Signature([*own, *flags])
    return command


@with_a_flag_for_each_setting
def train(
    data: Annotated[str, Option(help="mnist, omniglot, mnist_fixed, fashion_mnist, or your file or folder.")] = "mnist",
    out: Annotated[Path, Option(help="The run folder. The same command resumes from it.")] = Path("run"),
    epochs: Annotated[int | None, Option(min=0, help="Train at one rate for this long, in place of a preset.")] = None,
    preset: Annotated[Preset | None, Option(help="Eight stages: 22, 3,280 or 8 epochs. Default: quick.")] = None,
    budget: Annotated[str | None, Option(help="Size the schedule to this time, such as 20m or 1h.")] = None,
    layers: Annotated[int | None, Option(min=1, help="Stochastic layers. Default: 1.")] = None,
    latent: Annotated[
        list[str] | None, Option(help="Latent units; repeat it for each layer, or give a list such as [[4,4],[4],16].")
    ] = None,
    hidden: Annotated[list[int] | None, Option(min=1, help="A hidden width; repeat it for each hidden layer.")] = None,
    network: Annotated[
        str | None, Option(help="mlp, conv, resnet, ladder, table, or your own MODULE:CLASS. Default: mlp, or table.")
    ] = None,
    prior: Annotated[str | None, Option(help="normal, mixture, vamp, flow, or your own MODULE:CLASS.")] = None,
    posterior: Annotated[str | None, Option(help="normal or flow.")] = None,
    conditional: Annotated[
        bool, Option("--conditional", help="Give the networks each example's label, so that you can choose a class.")
    ] = False,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    likelihood: Annotated[
        str | None, Option(help="A name, or your own MODULE:CLASS. Default: chosen from the data.")
    ] = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    read: o.Reading = None,
    recipe: Annotated[
        str | None,
        Option(
            help="released (the authors' program), paper (its text), fast or best. Default: released; best for a table."
        ),
    ] = None,
    lr: Annotated[float | None, Option(help="One learning rate for the whole run. Default: the recipe's.")] = None,
    scheduler: Annotated[str | None, Option(help="cosine, or milestones such as 200-400.")] = None,
    warm_start: Annotated[Path | None, Option(help="Start from this checkpoint's weights.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write TensorBoard events into the run folder.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Delete what an earlier run wrote to the folder.")] = False,
    backend: o.Backend = "auto",
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
    **settings: Any,
) -> None:
    """Train a model into a run folder, with its log and plots."""
    import iwae
    from iwae.base.devices import resolve_device
    from iwae.base.import_paths import import_by_path, is_import_path
    from iwae.cli import inputs, outputs
    from iwae.data.schema import Schema
    from iwae.models.architectures import build_model
    from iwae.runs.fit import carry_out
    from iwae.runs.loading import facts_of, load_for
    from iwae.runs.plan import Request, plan_run
    from iwae.runs.stored_choices import as_stored, stored_header
    from iwae.training import distributed

    if budget is not None and preset not in (None, "smoke"):
        raise IwaeError("A budget decides the epochs, so --preset has no effect. Give one or the other.")
    if out.suffix == ".safetensors" or out.is_file():
        raise IwaeError(
            f"--out names a folder, which will hold last.safetensors. Use a name such as {out.with_suffix('')}."
        )
    folder = iwae.RunFolder(out, fresh=fresh)
    for file in filter(folder.owns, outputs.files_read([data, warm_start])):
        raise IwaeError(f"{file} is an input, and training in {out} would replace it. Choose another --out.")
    inputs.import_from_here()
    if settings["kl_weight"] is not None:
        settings["kl_weight"] = inputs.read_value(settings["kl_weight"], "--kl-weight")
    units = [inputs.read_value(text, "--latent") for text in latent or ()]
    units = units[0] if len(units) == 1 and isinstance(units[0], list) else units
    sizes = {
        "layers": layers if layers != 1 or len(units) > 1 else None,
        "latent": units or None,
        "hidden": hidden or None,
    }
    parts: dict[str, Any] = {
        "kind": network,
        "encoder": encoder,
        "decoder": decoder,
        "prior": prior,
        "posterior": posterior,
    }
    parts["conditional"] = conditional or None
    length = preset or ("quick" if epochs is None else None)
    request = Request(recipe, sizes | parts, settings, epochs, preset=length, lr=lr, scheduler=scheduler, budget=budget)
    with folder.locked() if not int(os.environ.get("RANK", 0)) else nullcontext():
        reading = inputs.reading_options(read, likelihood=likelihood, id_column=id_column, label_column=label_column)
        if is_import_path(reading.get("likelihood")):
            reading["likelihood"] = import_by_path(reading["likelihood"])
        earlier = None if fresh else stored_header(out / "last.safetensors")
        request = as_stored(request, earlier, warm_start and stored_header(warm_start), names_layers=layers is not None)
        dataset, _ = load_for(request, data, reading, Schema.from_json(earlier["data"]) if earlier else None)
        plan = plan_run(request, facts_of(dataset, str(resolve_device(device))))
        model = build_model(dataset, seed=plan.settings.seed, **plan.network)
        if warm_start is not None:
            iwae.warm_start(model, warm_start)
        hooks = [iwae.TensorBoard(folder)] if tensorboard else []
        run = carry_out(request, iwae.Run(model), dataset, hooks, folder, backend, device)
        if dataset.schema.table and dataset.schema.jobs_by_default and not distributed.rank():
            _calibrate_checkpoints(out, model, dataset)
    row = {name: round(value, 6) for name, value in run.history[-1].items()} if run.history else {}
    o.show({"checkpoint": str(out / "last.safetensors"), "parameters": model.count_parameters()} | row, as_json)


def _calibrate_checkpoints(folder: Path, model: Any, data: Any) -> None:
    """Adds what filling and scoring need to a table's checkpoints, as --save-model does."""
    from iwae.models import checkpoint
    from iwae.tables.jobs import Jobs

    for path in filter(Path.exists, (folder / "best.safetensors", folder / "last.safetensors")):
        checkpoint.save(Jobs.for_splits(checkpoint.load(path, model), data).whole_run(), path)


def import_pickle(
    old: Annotated[Path, Argument(metavar="OLD.pkl", help="A training_stateN.pkl file.")],
    new: Annotated[Path, Argument(metavar="NEW.safetensors", help="The checkpoint to write.")],
    dataset: Annotated[Literal["mnist", "omniglot", "mnist_fixed"], Option(help="What it was trained on.")] = "mnist",
    as_json: o.AsJson = False,
) -> None:
    """Convert a checkpoint of the authors' Theano program. Adam's state is kept, and no code in the file is run."""
    from iwae.extras.pickles import import_checkpoint
    from iwae.models.checkpoint import save

    if new.exists():
        raise IwaeError(f"{new} exists. Choose another name, or delete it first.")
    check_writable(new)
    run = import_checkpoint(old, dataset)
    save(run, new)
    sizes = {"layers": len(run.model.units), "parameters": run.model.count_parameters()}
    o.show({"checkpoint": str(new), **sizes, "steps": run.step, "epochs": run.epoch}, as_json)


def legacy(
    exp: Annotated[
        Literal["train", "vae_to_iwae", "iwae_to_vae"], Option("--exp", "-e", help="The experiment.")
    ] = "train",
    layers: Annotated[int, Option("--layers", "-l", min=1, max=2, help="Stochastic layers.")] = 1,
    model: Annotated[Literal["vae", "iwae"], Option("--model", "-m", help="The objective.")] = "vae",
    k: Annotated[int, Option("--k", "-k", min=1, help="Samples for each example.")] = 1,
    dataset: Annotated[Literal["MNIST", "OMNI", "BinFixMNIST"], Option("--dataset", "-d", help="The data.")] = "MNIST",
    checkpoint: Annotated[
        int, Option("--checkpoint", "-c", min=-1, max=8, help="Go on after this stage; -1 for the last one found.")
    ] = -1,
    preset: Annotated[Preset, Option(help="quick and smoke shorten training, and score fewer examples.")] = "paper",
    results: Annotated[Path, Option(help="The folder that holds the experiments' folders.")] = Path(),
    as_json: o.AsJson = False,
) -> None:
    """Run as the authors' experiments.py does. It takes the same flags, and writes the same files."""
    from iwae.extras.legacy import run_experiment

    o.show(
        run_experiment(exp, layers, model, k, dataset, None if checkpoint < 0 else checkpoint, preset, results), as_json
    )
