"""The time and the peak memory of the default pipeline, in a new clone of the last commit. For Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import print_header, print_machine, print_row

from iwae.pipeline.commands import environment

MANY_SAMPLES = "iwae evaluate data/checkpoints/s8.safetensors --samples 50000 --examples 32 --backend "
COMMANDS = {
    "`dvc repro`": "dvc repro",
    "`dvc repro` with nothing to do": "dvc repro",
    "50,000 samples on 32 images, fused": MANY_SAMPLES + "fused",
    "50,000 samples on 32 images, reference": MANY_SAMPLES + "reference",
}


def measure(command, folder):
    """Seconds, and the MiB of the largest process."""
    variables = environment(IWAE_CACHE_DIR=str(folder / ".iwae/cache"))  # so that compiling the kernels counts
    started = time.perf_counter()
    process = subprocess.Popen(command.split(), cwd=folder, env=variables, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the clone")
    with tempfile.TemporaryDirectory() as temporary:
        clone = (parser.parse_args().keep or Path(temporary, "clone")).resolve()
        subprocess.run(["git", "clone", "--quiet", Path(__file__).resolve().parents[1], clone], check=True)
        print_machine()
        print_header("Command", "Seconds", "Peak MiB")
        for title, command in COMMANDS.items():
            print_row(title, *measure(command, clone))
