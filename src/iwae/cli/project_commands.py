"""Sub-commands for DVC projects."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iwae.base.errors import IwaeError
from iwae.base.files import check_writable


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder, or one without a project in it.")],
) -> None:
    """Make a git and DVC project that runs the whole pipeline. It never overwrites a file."""
    from iwae.pipeline.create import create_project

    create_project(folder)
    print(f"Made a project in {folder}. Next: cd {folder} && dvc repro")


def upgrade(
    folder: Annotated[Path, Argument(metavar="[FOLDER]", help="The project. Default: this folder.")] = Path(),
) -> None:
    """Bring a project from an earlier iwae init up to date. Your parameters, code, data and stages stay."""
    from iwae.pipeline.upgrade import upgrade_project

    if changed := upgrade_project(folder):
        print(
            f"Updated {', '.join(changed)}. Review that with git diff, and commit it. The next dvc repro trains anew."
        )
    else:
        print("The project is up to date.")


def experiments(
    all_commits: Annotated[bool, Option("--all-commits", "-A", help="Not only those made from HEAD.")] = False,
) -> None:
    """List a project's experiments in ten columns. `dvc exp show` has every column."""
    from iwae.pipeline.experiments import as_text, experiment_rows

    print(as_text(experiment_rows(Path.cwd(), all_commits)))


def sweep(
    grid: Annotated[
        Literal["table1", "table2", "fixed_mnist"] | None,
        Argument(metavar="[GRID]", help="One of the paper's tables: table1, table2 or fixed_mnist."),
    ] = None,
    axes: Annotated[
        list[str] | None,
        Option("--set-param", "-S", metavar="NAME=A,B", help="An axis, such as k=1,5,50 or seed=0,1,2."),
    ] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Cells at once. Default: as many as the cores hold, or 256 on Slurm.")
    ] = None,
    threads: Annotated[int, Option(min=1, help="For each cell.")] = 1,
    pack: Annotated[
        int | None, Option(min=1, help="Runs of one shape that train as one model. Default: 8 on a GPU, else 1.")
    ] = None,
    slurm: Annotated[bool, Option("--slurm", help="Run as a job array that requeues and resumes.")] = False,
    minutes: Annotated[
        int | None, Option(min=3, help="Slurm's time limit, after which a job is requeued. Default: 720.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="An sbatch option, such as partition=cpu.")
    ] = None,
    out: Annotated[Path | None, Option(help="The tables' path, without a suffix. Default: sweeps/GRID.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print the cells and the estimate of the time.")] = False,
) -> None:
    """Run a grid of parameters and seeds as DVC experiments. Writes tables of the results."""
    from iwae.pipeline.sweeps.executors import Local, Slurm
    from iwae.pipeline.sweeps.grid import parse_axes
    from iwae.pipeline.sweeps.sweep import run_sweep

    if not grid and not axes:
        raise IwaeError("Name a grid, or give axes such as -S k=1,5,50 -S seed=0,1.")
    if sbatch and not (slurm and all("=" in option for option in sbatch)):
        raise IwaeError("--sbatch takes KEY=VALUE, and needs --slurm.")
    if minutes and not slurm:
        raise IwaeError("--minutes is Slurm's time limit, and needs --slurm.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    options = dict(option.split("=", 1) for option in sbatch or ())
    executor = Slurm(jobs or 256, minutes or 720, options) if slurm else Local(jobs or max(1, cores // threads))
    out = out or Path("sweeps", grid or "sweep")
    check_writable(f"{out}.csv")
    run_sweep(grid, parse_axes(axes or ()), executor, threads, out, dry_run, pack)
