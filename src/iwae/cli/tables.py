"""Sub-commands for a table. Each trains a model if it is given none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.cli import options as o

if TYPE_CHECKING:
    from iwae.models.run import Run
    from iwae.tables.jobs import Jobs
    from iwae.tables.table import Table

File = Annotated[Path, Argument(metavar="FILE", help="A table: CSV, TSV, Excel or Parquet.")]
Model = Annotated[Path | None, Option(help="A checkpoint or a run folder. Default: train one on FILE.")]


def impute(
    file: File,
    out: Annotated[Path, Option(help="The filled table: .csv, .tsv, .xlsx or .parquet.")] = Path("filled.csv"),
    model: Model = None,
    intervals: Annotated[
        float | None, Option(metavar="LEVEL", min=0.01, max=0.99, help="Also write OUT_low and OUT_high, as for 0.9.")
    ] = None,
    draws: Annotated[int, Option(min=0, help="Also write OUT_1 to OUT_M, for multiple imputation.")] = 0,
    save_model: o.SaveModel = None,
    id_column: o.IdColumn = None,
    read: o.Reading = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
) -> None:
    """Fill a table's gaps. Everything else comes back as it was."""
    from iwae.tables.outputs import beside, write_filled

    additions = [*map(str, range(1, draws + 1)), *["low", "high"] * (intervals is not None)]
    written = [out, *(beside(out, addition) for addition in additions)]
    jobs, table = open_jobs(file, model, written, save_model, {"id_column": id_column}, read, seed, device)
    o.show({"table": str(out)} | write_filled(jobs, table, out, intervals, draws, seed), as_json)


def score(
    file: File,
    out: Annotated[Path, Option(help="The table with score and odd_cells added.")] = Path("scores.csv"),
    model: Model = None,
    save_model: o.SaveModel = None,
    id_column: o.IdColumn = None,
    read: o.Reading = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    as_json: o.AsJson = False,
) -> None:
    """Score how odd each row of a table is, and name the cells that make it so. Higher is odder."""
    from iwae.tables.outputs import write_scores

    jobs, table = open_jobs(file, model, [out], save_model, {"id_column": id_column}, read, seed, device)
    o.show({"table": str(out)} | write_scores(jobs, table, out), as_json)


def sample_rows(
    source: Path,
    run: "Run | None",
    data: Path | None,
    out: Path,
    count: int,
    given: list[str],
    save_model: Path | None,
    read: list[str] | None,
    seed: int,
    device: str,
) -> None:
    """`source` is the run's checkpoint or, without a run, the table."""
    from iwae.cli import outputs
    from iwae.tables.jobs import Jobs
    from iwae.tables.outputs import write_samples
    from iwae.tables.writing import SUFFIXES

    if wrong := [pair for pair in given if "=" not in pair]:
        raise IwaeError(f"--given takes COLUMN=VALUE, not {wrong[0]!r}.")
    if run is None or data is not None:
        jobs, _ = open_jobs(data or source, source if run else None, [out], save_model, {}, read, seed, device)
    else:
        outputs.check_output(out, SUFFIXES, source)
        outputs.check_not_training_data(out, run.model.schema)
        jobs = Jobs(run)
    o.show(
        {"table": str(out)} | write_samples(jobs, out, count, seed, dict(pair.split("=", 1) for pair in given)), False
    )


def open_jobs(
    file: Path,
    model: Path | None,
    written: list[Path],
    save_model: Path | None,
    flags: dict[str, Any],
    read: list[str] | None,
    seed: int,
    device: str,
) -> tuple["Jobs", "Table"]:
    from iwae.base.progress import silenced
    from iwae.cli import inputs, outputs
    from iwae.models.checkpoint import save
    from iwae.tables.jobs import Jobs
    from iwae.tables.writing import SUFFIXES

    for path in written:
        outputs.check_output(path, SUFFIXES, model, str(file.absolute()))
    outputs.check_output(save_model, [".safetensors"], model)
    options = inputs.reading_options(read, **flags)
    if model is None:
        jobs = Jobs.trained_on(file, seed, device, **options)
        with silenced():  # it has all been said once
            table = jobs.read(file)
    else:
        jobs = Jobs(inputs.open_run(model, {}, device))
        for path in written:
            outputs.check_not_training_data(path, jobs.schema)
        table = jobs.read(file, **options)
        if not jobs.run.table_state:  # from `iwae train` or the pipeline, so this table's rows must stand in
            jobs = jobs.calibrated(table.x)
            with silenced():
                table = jobs.read(file, **options)
    if save_model is not None:
        save(jobs.run, save_model)
    return jobs, table
