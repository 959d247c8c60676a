"""Where jobs run: on this machine, or as a Slurm job array."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from iwae.base.errors import IwaeError, import_extra
from iwae.base.progress import log
from iwae.pipeline.sweeps.workspace import Job

MOST_REQUEUES = 100
SET_BY_FLAGS = dict.fromkeys(("cpus-per-task", "c", "cpus-per-gpu", "mincpus"), "--threads") | {"array": "--jobs"}


@dataclass(frozen=True)
class Local:
    at_once: int

    def run(self, jobs: Sequence[Job], folder: Path) -> None:
        pool = ThreadPoolExecutor(self.at_once)
        try:
            list(pool.map(Job.__call__, jobs))
        except KeyboardInterrupt:  # which has reached the running stages too, and they save
            for job in jobs:
                job.cells.clear()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Slurm:
    at_once: int
    minutes: int
    sbatch: dict[str, str]

    def __post_init__(self) -> None:
        for option in self.sbatch:
            if flag := SET_BY_FLAGS.get(option.lstrip("-").replace("_", "-")):
                raise IwaeError(f"--sbatch {option} would not reach the cells. Use {flag} instead.")
        import_extra("submitit", "slurm", "A sweep on Slurm")
        if shutil.which("sbatch") is None:
            raise IwaeError("sbatch was not found. Run this on a Slurm login node, or leave out --slurm.")

    def run(self, jobs: Sequence[Job], folder: Path) -> None:
        import submitit

        submitted = folder / "slurm/array"
        if submitted.exists() and _in_queue(array := submitted.read_text()):
            raise IwaeError(
                f"The sweep in job array {array} is still running. Wait for it, or stop it with scancel {array}."
            )
        executor = submitit.SlurmExecutor(folder / "slurm", max_num_timeout=MOST_REQUEUES)
        executor.update_parameters(
            job_name="iwae",
            time=self.minutes,
            cpus_per_task=jobs[0].threads,
            array_parallelism=self.at_once,
            additional_parameters={"requeue": True, **self.sbatch},
        )
        try:
            array = executor.submit_array(jobs)[0].job_id.partition("_")[0]
        except submitit.core.utils.FailedJobError as error:
            raise IwaeError(f"Slurm refused the jobs: {error} Check --sbatch, --threads and --minutes.") from None
        submitted.write_text(array)
        log.info(
            f"Submitted job array {array}. It goes on if you stop this command; run it again later for the tables."
        )
        # squeue, not submitit's wait: that asks sacct, which clusters without accounting lack.
        pause = 1.0
        while _in_queue(array):
            time.sleep(pause := min(1.03 * pause, 60))


def _in_queue(array: str) -> bool:
    result = subprocess.run(["squeue", "--noheader", "--jobs", array], capture_output=True, text=True)
    # A controller that does not answer may well be running the jobs.
    return bool(result.stdout.strip()) if result.returncode == 0 else "Invalid job id" not in result.stderr
