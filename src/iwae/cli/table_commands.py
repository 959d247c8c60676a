"""Sub-commands for a table. Each trains a model if it is given none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.cli import options as o

if TYPE_CHECKING:
    from iwae.models.run import Run
    from iwae.tables.jobs import Jobs
    from iwae.tables.table import Table

File = Annotated[Path, Argument(metavar="FILE", help="A table: CSV, TSV, Excel or Parquet.")]
Model = Annotated[Path | None, Option(help="A checkpoint or a run folder. Default: train one on FILE.")]


class Reading(NamedTuple):
    """What a user has said about a table: the options of `load_dataset`, further rules, and rules to turn off."""

    options: dict[str, Any]
    rules: list[str] | None
    no_rules: list[str] | None


def impute(
    file: File,
    out: Annotated[Path, Option(help="The filled table: in FILE's format, or .csv, .tsv, .xlsx or .parquet.")] = Path(
        "filled.csv"
    ),
    model: Model = None,
    intervals: Annotated[
        float | None, Option(metavar="LEVEL", min=0.01, max=0.99, help="Also write OUT_low and OUT_high, as for 0.9.")
    ] = None,
    draws: Annotated[int, Option(min=0, help="Also write OUT_1 to OUT_M, for multiple imputation.")] = 0,
    columns: Annotated[list[str] | None, Option(metavar="A,B", help="Fill only these columns.")] = None,
    changes: Annotated[
        Path | None,
        Option(metavar="FILE", help="Also list the row, column, old text and new value of each written cell."),
    ] = None,
    rule: o.Rule = None,
    no_rule: o.NoRule = None,
    save_model: o.SaveModel = None,
    id_column: o.IdColumn = None,
    read: o.Reading = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
) -> None:
    """Fill a table's gaps. Everything else comes back as it was."""
    from iwae.cli import inputs
    from iwae.tables.outputs import beside, write_filled

    additions = [*map(str, range(1, draws + 1)), *["low", "high"] * (intervals is not None)]
    written = [out, *(beside(out, addition) for addition in additions)]
    reading = Reading(inputs.reading_options(read, id_column=id_column), rule, no_rule)
    with open_jobs(file, model, written, save_model, reading, seed, device, columns, changes) as (jobs, table):
        o.show({"table": str(out)} | write_filled(jobs, table, out, intervals, draws, seed, columns, changes), as_json)


def score(
    file: Annotated[Path, Argument(metavar="FILE", help="A table or, with --model, a folder or an array of images.")],
    out: Annotated[
        Path, Option(help="The table with score and odd_cells added, or a CSV file with each image's score and rank.")
    ] = Path("scores.csv"),
    model: Model = None,
    rule: o.Rule = None,
    no_rule: o.NoRule = None,
    save_model: o.SaveModel = None,
    id_column: o.IdColumn = None,
    read: o.Reading = None,
    encoder: o.Encoder = None,
    decoder: o.Decoder = None,
    own: o.Own = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
) -> None:
    """Score how odd each image or row is, and name the cells that make a row so. Higher is odder."""
    from iwae.cli import inputs
    from iwae.cli.example_commands import score_images
    from iwae.data.readers.images import SUFFIXES as IMAGES
    from iwae.tables.outputs import write_scores

    reading = Reading(inputs.reading_options(read, id_column=id_column), rule, no_rule)
    run = None if model is None else inputs.open_run(model, inputs.own_paths(encoder, decoder, own), device)
    if model is not None and run is not None and run.model.schema.image_shape:
        if rule or no_rule or save_model or seed:
            raise IwaeError("--rule, --no-rule, --save-model and --seed are for a table. Leave them out.")
        o.show(score_images(run.model, model, file, out, reading.options), as_json)
        return
    if model is None and (file.is_dir() or file.suffix.lower() in (*IMAGES, ".npy")):
        raise IwaeError(
            f"{file} is not one table. To score images, run iwae train on them, and give that run as --model."
        )
    with open_jobs(file, model, [out], save_model, reading, seed, device, run=run) as (jobs, table):
        o.show({"table": str(out)} | write_scores(jobs, table, out), as_json)


def sample_rows(
    source: Path,
    run: "Run | None",
    data: Path | None,
    out: Path,
    count: int,
    given: list[str],
    save_model: Path | None,
    reading: Reading,
    seed: int,
    device: str,
) -> None:
    """Draws rows for a table. `source` is the run's checkpoint or, without a run, the table to train on."""
    from iwae.cli import outputs
    from iwae.sheets.writing import SUFFIXES
    from iwae.tables.jobs import Jobs
    from iwae.tables.outputs import write_samples

    if wrong := [pair for pair in given if "=" not in pair]:
        raise IwaeError(f"--given takes COLUMN=VALUE, not {wrong[0]!r}.")
    held = dict(pair.split("=", 1) for pair in given)
    outputs.check_output(out, SUFFIXES, source if run else None)
    if run is not None and data is None:
        if reading.options or reading.rules:
            raise IwaeError("--read and --rule are about a table, and none is given. Leave them out, or add --data.")
        outputs.check_not_training_data(out, run.model.schema)
        (jobs := Jobs(run)).change_rules(None, None, reading.no_rules)
        o.show({"table": str(out)} | write_samples(jobs, out, count, seed, held), False)
        return
    with open_jobs(data or source, source if run else None, [out], save_model, reading, seed, device) as (jobs, table):
        jobs = jobs if jobs.train is not None else Jobs(jobs.run, table.x)
        o.show({"table": str(out)} | write_samples(jobs, out, count, seed, held, table.sheet.grid.encoding), False)


@contextmanager
def open_jobs(
    file: Path,
    model: Path | None,
    written: list[Path],
    save_model: Path | None,
    reading: Reading,
    seed: int,
    device: str,
    columns: list[str] | None = None,
    changes: Path | None = None,
    run: "Run | None" = None,
) -> Iterator[tuple["Jobs", "Table"]]:
    """Checks the outputs, reads the file once, and trains on it unless there is a model, or its opened `run`.

    Training keeps its progress beside the first output until the work is done, so that a killed command resumes.
    """
    from iwae.cli import inputs, outputs
    from iwae.models.checkpoint import save
    from iwae.sheets.writing import SUFFIXES, output_suffixes
    from iwae.tables.jobs import Jobs
    from iwae.tables.opening import load_for_training, open_with_model

    for path in written:
        outputs.check_output(path, output_suffixes(file), model, str(file.absolute()))
    outputs.check_output(changes, SUFFIXES, model, str(file.absolute()))
    outputs.check_output(save_model, [".safetensors"], model)
    if changes is not None and changes.resolve() in map(Path.resolve, written):
        raise IwaeError(f"{changes} would hold both the table and its changes. Choose another name for --changes.")
    if model is None:
        data, table = load_for_training(file, reading.rules, reading.no_rules, **reading.options)
        table.to_fill(columns)  # refuses a wrong name before the long part
        jobs = Jobs.trained_on(data, seed, device, folder=written[0].parent)
    else:
        run = run or inputs.open_run(model, {}, device)
        for path in filter(None, [*written, changes]):
            outputs.check_not_training_data(path, run.model.schema)
        jobs, table = open_with_model(file, run, **reading.options)
        jobs.change_rules(table, reading.rules, reading.no_rules)
    if save_model is not None:
        save(jobs.whole_run(), save_model)
    yield jobs, table
    for path in jobs.unfinished:
        path.unlink(missing_ok=True)
