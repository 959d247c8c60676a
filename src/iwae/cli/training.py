"""Sub-commands that train, or that take over from the authors' program."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iwae.cli import options as o
from iwae.core.errors import IwaeError

Preset = Literal["quick", "paper", "smoke"]
Objective = Literal["vae", "iwae", "dreg", "stl", "miwae", "ciwae", "piwae", "renyi"]
Likelihood = Literal["bernoulli", "gaussian", "discretised", "negative_binomial"]


def train(
    data: Annotated[str, Option(help="mnist, omniglot, mnist_fixed, fashion_mnist, or your file or folder.")] = "mnist",
    out: Annotated[Path, Option(help="The run folder. The same command resumes from it.")] = Path("run"),
    k: Annotated[int, Option("--k", "-k", min=1, help="Samples for each example.")] = 1,
    objective: Annotated[Objective, Option(help="The gradient estimator.")] = "iwae",
    epochs: Annotated[int | None, Option(min=0, help="Train at one rate for this long, in place of a preset.")] = None,
    preset: Annotated[Preset | None, Option(help="Eight stages: 22, 3,280 or 8 epochs. Default: quick.")] = None,
    layers: Annotated[int | None, Option(min=1, help="Stochastic layers. Default: 1.")] = None,
    latent: Annotated[list[int] | None, Option(min=1, help="Latent units; repeat it for each layer.")] = None,
    hidden: Annotated[list[int] | None, Option(min=1, help="A hidden width; repeat it for each hidden layer.")] = None,
    network: Annotated[Literal["mlp", "conv"], Option(help="The built-in networks to use.")] = "mlp",
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    likelihood: Annotated[Likelihood | None, Option(help="Default: chosen from the data.")] = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    read: o.Reading = None,
    recipe: Annotated[str, Option(help="released (the authors' program), paper (its text) or fast.")] = "released",
    optimizer: Annotated[str | None, Option(help="released_adam, adam, soap, sgd or rmsprop.")] = None,
    lr: Annotated[float | None, Option(help="The learning rate, with --epochs. Default: stage 1's.")] = None,
    scheduler: Annotated[str | None, Option(help="cosine, or milestones such as 200-400, with --epochs.")] = None,
    weight_decay: Annotated[float | None, Option(help="An L2 penalty.")] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Default: the recipe's.")] = None,
    resample: Annotated[int | None, Option(min=1, help="Go backward through only this many of the k samples.")] = None,
    warm_start: Annotated[Path | None, Option(help="Start from this checkpoint's weights.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Write TensorBoard events into the run folder.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Delete what an earlier run wrote to the folder.")] = False,
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
) -> None:
    """Train a model into a run folder, with its log and plots."""
    import iwae
    from iwae.cli import inputs
    from iwae.training.presets import PRESETS

    if (epochs is not None and preset) or (epochs is None and (lr is not None or scheduler)):
        raise IwaeError(
            "A preset brings its own epochs and rates. Give either --preset, or --epochs with --lr and --scheduler."
        )
    if out.suffix == ".safetensors" or out.is_file():
        raise IwaeError(
            f"--out names a folder, which will hold last.safetensors. Use a name such as {out.with_suffix('')}."
        )
    reading = inputs.reading_options(read, likelihood=likelihood, id_column=id_column, label_column=label_column)
    dataset = iwae.load_dataset(data, **reading)
    schedule = None
    if epochs is None:
        dataset, schedule = dataset.first(PRESETS[preset or "quick"].sizes), PRESETS[preset or "quick"].schedule(recipe)
    if network == "mlp" and not (encoder or decoder):
        model = iwae.mlp(dataset, layers, seed, latent=latent or None, hidden=hidden or None)
    elif hidden or (layers or 1) > 1 or len(latent or ()) > 1:
        raise IwaeError("--layers, --hidden and several --latent sizes apply to the built-in MLPs only.")
    elif network == "conv" and not (encoder or decoder):
        model = iwae.conv(dataset, seed, latent=latent[0] if latent else 50)
    else:
        model = inputs.own_networks(dataset, encoder, decoder, latent[0] if latent else 50, seed)
    if warm_start is not None:
        iwae.warm_start(model, warm_start)
    folder = iwae.RunFolder(out, fresh=fresh)
    run = iwae.fit(
        model,
        dataset,
        k,
        epochs,
        objective=objective,
        resample=resample,
        recipe=recipe,
        schedule=schedule,
        lr=lr,
        scheduler=scheduler,
        optimizer=optimizer,
        weight_decay=weight_decay,
        batch_size=batch_size,
        hooks=[iwae.TensorBoard(folder)] if tensorboard else [],
        folder=folder,
        seed=seed,
        backend=backend,
        device=device,
    )
    row = {name: round(value, 6) for name, value in run.history[-1].items()} if run.history else {}
    o.show({"checkpoint": str(out / "last.safetensors"), "parameters": model.count_parameters()} | row, as_json)


def import_pickle(
    old: Annotated[Path, Argument(metavar="OLD.pkl", help="A training_stateN.pkl file.")],
    new: Annotated[Path, Argument(metavar="NEW.safetensors", help="The checkpoint to write.")],
    dataset: Annotated[Literal["mnist", "omniglot", "mnist_fixed"], Option(help="What it was trained on.")] = "mnist",
    as_json: o.AsJson = False,
) -> None:
    """Convert a checkpoint of the authors' Theano program. Adam's state is kept, and no code in the file is run."""
    from iwae.core.checkpoint import save
    from iwae.legacy.pickles import import_checkpoint

    if new.exists():
        raise IwaeError(f"{new} exists. Choose another name, or delete it first.")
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
    from iwae.legacy.experiment import run_experiment

    o.show(
        run_experiment(exp, layers, model, k, dataset, None if checkpoint < 0 else checkpoint, preset, results), as_json
    )
