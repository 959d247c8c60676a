"""`iwae sweep`: a grid of parameters and seeds, run as DVC experiments."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

from iwae.base.errors import IwaeError
from iwae.base.files import write_text
from iwae.base.progress import log, silenced
from iwae.pipeline.sweeps.executors import Local, Slurm
from iwae.pipeline.sweeps.grid import Axes, Cell, make_cells
from iwae.pipeline.sweeps.packs import pack_chains
from iwae.pipeline.sweeps.summary import summarise, write_tables
from iwae.pipeline.sweeps.timing import Stopwatch
from iwae.pipeline.sweeps.workspace import Job, Workspace

BEFORE_TRAINING = ("prepare", "network", "init")


def run_sweep(
    grid: str | None, axes: Axes, executor: Local | Slurm, threads: int, stem: Path, dry_run: bool, pack: int | None
) -> None:
    workspace = Workspace.here()
    cells, finished = make_cells(grid, axes), workspace.finished()
    workspace.check_committed(cells)
    unfinished = [cell for cell in _first_of_each(cells, lambda cell: cell.key) if cell.key not in finished]
    stopwatch = Stopwatch(threads)
    seconds = _estimate(unfinished, stopwatch)
    waiting = [cell for cell in unfinished if not cell.refusal]
    chains: dict[str, list[Cell]] = {}
    for cell in waiting:
        chains.setdefault(cell.shared_key(*BEFORE_TRAINING, "s1"), []).append(cell)
    packs = pack_chains(list(chains.values()), pack, stopwatch.data_of)
    jobs = [Job(workspace, [cell for chain in own for cell in chain], threads, len(own) > 1) for own in packs]
    jobs.sort(key=lambda job: -sum(seconds[cell.key] for cell in job.cells))
    _announce(cells, unfinished, seconds, jobs, executor.at_once)
    if dry_run:
        return

    for cell in unfinished:
        if cell.refusal:
            write_text(workspace.log(cell), f"Error: {cell.refusal}\n")
    if len(chains) > 1:
        for cell in _first_of_each(waiting, lambda cell: cell.shared_key(*BEFORE_TRAINING)):
            workspace.run_cell(cell, threads, targets=["init"])
    if chains:
        log.info(f"Running. Each cell's log is in {workspace.folder / 'logs'}.")
        executor.run(jobs, workspace.folder)

    print(write_tables(stem, summarise(workspace, cells)))
    log.info(f"The tables are {stem}.md, .tex and .csv, and the experiments are in dvc exp show.")
    finished = workspace.finished()
    if failed := [cell for cell in unfinished if cell.key not in finished]:
        listing = "".join(f"\n  {cell.label}: {workspace.log(cell)}" for cell in failed)
        raise IwaeError(f"{len(failed)} cell(s) failed. The same command tries only those again. Their logs:{listing}")


def _first_of_each(cells: Sequence[Cell], key: Callable[[Cell], str]) -> list[Cell]:
    firsts: dict[str, Cell] = {}
    for cell in cells:
        firsts.setdefault(key(cell), cell)
    return list(firsts.values())


def _estimate(cells: Sequence[Cell], stopwatch: Stopwatch) -> dict[str, float]:
    """Prints the time that the cells will take.

    A cell whose data or model cannot be built is refused here, before it takes a place in a queue.
    """
    seconds = {}
    with silenced():
        for cell in cells:
            try:
                seconds[cell.key] = 0.0 if cell.refusal else stopwatch.seconds(cell)
            except IwaeError as error:
                cell.refusal = str(error)
    return seconds


def _announce(
    cells: Sequence[Cell],
    unfinished: Sequence[Cell],
    seconds: dict[str, float],
    jobs: Sequence[Job],
    at_once: int,
) -> None:
    firsts, width = {cell.key: cell for cell in unfinished}, max(len(cell.label) for cell in cells)
    for cell in cells:
        if cell.key not in firsts:
            status = "finished"
        elif firsts[cell.key] is not cell:
            status = "equal to a cell above"
        else:
            status = (
                f"refused: {cell.refusal.splitlines()[0]}" if cell.refusal else tqdm.format_interval(seconds[cell.key])
            )
        log.info(f"{cell.label:{width}}  {status}")
    lanes = [0.0] * at_once
    for job in jobs:
        lanes[lanes.index(min(lanes))] += sum(seconds[cell.key] for cell in job.cells)
    if packs := [str(len(job.cells)) for job in jobs if job.packed]:
        log.info(f"Packs of {', '.join(packs)} cells each train as one model. The times are those of single runs.")
    log.info(
        f"{sum(len(job.cells) for job in jobs)} of {len(cells)} cells to run: about {tqdm.format_interval(max(lanes))} "
        f"with {at_once} at once, at this machine's speed."
    )
