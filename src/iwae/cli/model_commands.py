"""Sub-commands that use a trained model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.cli import options as o


def evaluate(
    model: o.ModelPath,
    data: o.DataSource = None,
    split: o.SplitName = None,
    samples: o.Samples = 5000,
    examples: o.Examples = None,
    per_example: Annotated[Path | None, Option(metavar="CSV", help="Also write each example's log-likelihood.")] = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
    backend: o.Backend = "auto",
    as_json: o.AsJson = False,
) -> None:
    """Estimate a model's negative log-likelihood, in nats per example."""
    from iwae.base.progress import log
    from iwae.cli import inputs, outputs
    from iwae.evaluation.likelihood import log_likelihood
    from iwae.report.exports import NOISE_BY_POSITION, write_log_likelihoods

    outputs.check_output(per_example, [".csv"], model, data)
    run = inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device)
    reading = inputs.reading_options(read, id_column=id_column, label_column=label_column)
    splits = inputs.open_splits(run.model, data, reading, inputs.is_divided(split))
    chosen = inputs.choose_splits(splits, split, examples, seed)
    estimate = log_likelihood(run.model, inputs.joined(chosen.values()), samples, seed=seed, backend=backend)
    if per_example is not None:
        estimates = [estimate]
        if list(chosen) == [""] and "train" in splits and examples is None:  # every row of the file gets its line
            estimates.append(log_likelihood(run.model, splits["train"], samples, seed=seed, backend=backend))
            chosen = {"unseen": chosen[""], "train": splits["train"]}
        write_log_likelihoods(per_example, chosen, estimates)
        log.info(NOISE_BY_POSITION)
    o.show(estimate.metrics() | {"epochs": run.epoch}, as_json)


def sample(
    model: Annotated[
        Path, Argument(metavar="MODEL_OR_TABLE", help="A checkpoint, a run folder, or a table to train on.")
    ],
    out: Annotated[
        Path | None,
        Option(help="A .png or .jpg grid, a folder of images, a table or a .npy file. Default: samples.png or .csv."),
    ] = None,
    count: Annotated[int, Option("--count", "-n", min=1, help="How many examples to draw.")] = 100,
    temperature: Annotated[float, Option(min=0, help="Below 1, the priors are narrower. Not for a table.")] = 1.0,
    given: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=VALUE", help="Holds in every row of a table. For a conditional model: label=NAME."),
    ] = None,
    data: Annotated[
        Path | None, Option(help="A model's training table, to see how near the samples come to it.")
    ] = None,
    rule: o.Rule = None,
    no_rule: o.NoRule = None,
    save_model: o.SaveModel = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
) -> None:
    """Draw new examples. Pictures show the means of p(x | h); a table or a file of numbers holds draws from it."""
    from iwae.base.opening import TABLES, suffix
    from iwae.cli import inputs, outputs, table_commands
    from iwae.cli.example_files import write_examples

    run = None if suffix(model) in TABLES else inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device)
    has_labels = run is not None and bool(run.model.schema.image_shape or run.model.schema.classes)
    is_for_a_table = (given and not has_labels) or data or rule or no_rule
    if run is None or is_for_a_table or (run.model.schema.table and (out is None or out.suffix.lower() != ".npy")):
        if temperature != 1:
            raise IwaeError("A table's samples keep its own distribution, so they have no --temperature. Leave it out.")
        reading, out = table_commands.Reading(inputs.reading_options(read), rule, no_rule), out or Path("samples.csv")
        table_commands.sample_rows(model, run, data, out, count, given or [], save_model, reading, seed, device)
        return
    if save_model or read:
        raise IwaeError(
            "--save-model and --read are for a table to train on, or one that --data names. Leave them out."
        )
    network, label = run.model, inputs.given_label(given, run.model.schema)
    out = outputs.examples_output(out, "samples", network.schema, model)
    is_picture = out.suffix.lower() not in outputs.NUMBERS
    write_examples(
        out, network, network.sample(count, seed=seed, mean=is_picture, temperature=temperature, condition=label)
    )
    print(out)


def encode(
    model: o.ModelPath,
    data: o.DataSource = None,
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("codes.csv"),
    split: Annotated[o.SplitChoice, Option(help="Which examples to encode.")] = "all",
    active_only: Annotated[
        bool, Option("--active-only", help="Leave out the units that hardly vary over these examples.")
    ] = False,
    given: o.GivenLabel = None,
    id_column: o.IdColumn = None,
    label_column: o.LabelColumn = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
) -> None:
    """Write each example's latent code as CSV. A code is the posterior mean, and rows keep the input's order."""
    from iwae.cli import inputs, outputs
    from iwae.data.classes import labelled
    from iwae.report.exports import write_codes

    outputs.check_output(out, [".csv"], model, data)
    network = inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device).model
    reading = inputs.reading_options(read, id_column=id_column, label_column=label_column)
    splits = inputs.open_splits(network, data, reading, inputs.is_divided(split))
    if (label := inputs.given_label(given, network.schema)) is not None:
        splits = {name: labelled(part, label) for name, part in splits.items()}
    write_codes(out, inputs.choose_splits(splits, split), network, seed, active_only)
    print(out)


def prune(
    model: o.ModelPath,
    data: o.DataSource = None,
    out: Annotated[Path, Option(help="Where to save the smaller model.")] = Path("pruned.safetensors"),
    threshold: Annotated[float, Option(min=0, help="Units with a lower activity are removed.")] = 0.01,
    samples: o.Samples = 500,
    examples: o.Examples = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
    as_json: o.AsJson = False,
) -> None:
    """Remove the inactive latent units. Prints what that does to the test NLL."""
    from iwae.cli import inputs, outputs
    from iwae.evaluation.study import Study
    from iwae.models.checkpoint import save

    outputs.check_output(out, [".safetensors"], model, data)
    run = inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device)
    study = Study(run, inputs.open_splits(run.model, data, inputs.reading_options(read)), samples, examples, seed)
    small = study.pruned(threshold)
    metrics = study.pruning_metrics(small.model)
    save(small, out)
    o.show(metrics, as_json)


def compare(
    first: Annotated[Path, Argument(help="The baseline: a checkpoint or a run folder.")],
    second: Annotated[Path, Argument(help="The model to compare with it.")],
    data: o.DataSource = None,
    split: o.SplitName = None,
    samples: o.Samples = 5000,
    examples: o.Examples = None,
    confidence: Annotated[float, Option(min=0.01, max=0.999999, help="Of the interval.")] = 0.95,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
    as_json: o.AsJson = False,
) -> None:
    """Compare two models example by example. A negative nll_change means that SECOND is better."""
    from dataclasses import asdict

    import numpy as np

    from iwae.cli import inputs
    from iwae.evaluation import comparison
    from iwae.evaluation.estimate import rounded
    from iwae.evaluation.likelihood import Scoring

    paths, reading = inputs.own_paths(encoder, decoder, own), inputs.reading_options(read)
    runs = [inputs.open_run(path, paths, device) for path in (first, second)]
    each = [inputs.open_splits(run.model, data, reading, inputs.is_divided(split)) for run in runs]
    if split is None and all("" in splits for splits in each):  # only the rows that neither model has seen
        unseen = np.intersect1d(each[0][""].rows, each[1][""].rows)
        each = [{"": splits[""][np.isin(splits[""].rows, unseen)]} for splits in each]
    parts = [inputs.joined(inputs.choose_splits(splits, split, examples, seed).values()) for splits in each]
    scorings = [(run.model, part) for run, part in zip(runs, parts, strict=True)]
    a, b = (Scoring(*pair, 1, seed).run() for pair in scorings)
    comparison.compare(a, b)  # refuses a mismatch before the long part
    a, b = (Scoring(*pair, samples, seed).run() for pair in scorings)
    figures = {"first_nll": -a.mean, "second_nll": -b.mean} | asdict(comparison.compare(a, b, confidence))
    facts = {name: a.metrics()[name] for name in ("examples", "samples", "data", "binarisation")}
    o.show(rounded(figures) | facts | {"first_epochs": runs[0].epoch, "second_epochs": runs[1].epoch}, as_json)


def report(
    model: o.ModelPath,
    data: o.DataSource = None,
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
    samples: o.Samples = 500,
    examples: o.Examples = 10_000,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    device: o.Device = "cpu",
    seed: o.Seed = 0,
) -> None:
    """Analyse a model, and write one self-contained HTML report."""
    from iwae.base.files import write_text
    from iwae.cli import analysis, inputs, outputs
    from iwae.evaluation.study import Study
    from iwae.report.page import draw_figures, render_page

    outputs.check_output(out, [".html", ".htm"], model, data)
    run = inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device)
    splits = inputs.open_splits(run.model, data, inputs.reading_options(read))
    findings = analysis.findings(Study(run, splits, samples, examples, seed))
    write_text(out, render_page(findings, draw_figures(findings)))
    print(out)
