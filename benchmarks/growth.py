"""Times the commands and the public functions on a small input and on one ten times the usual size.

Each job has a process of its own, and its figures are the wall time and the peak memory. A command's include starting
Python, and a function's do not. The inputs are random, and nothing was tuned to them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

SIZES = {"images": (1000, 600_000), "rows": (500, 50_000), "columns": (15, 150)}
FEW = "--samples 50"
COMMANDS = {
    "images": [
        "train --data images.npy --epochs 1 --out run",
        f"evaluate run --data images.npy {FEW}",
        "encode run --data images.npy --out codes.csv",
        f"prune run --data images.npy {FEW} --out pruned.safetensors",
        f"compare run run/last.safetensors --data images.npy {FEW}",
        f"report run --data images.npy {FEW}",
        "sample run --out samples.npy --count {size}",
    ],
    "rows": [
        "impute table.csv --out filled.csv --save-model table.safetensors",
        "impute table.csv --model table.safetensors --out filled.csv --intervals 0.9 --draws 5",
        "score table.csv --model table.safetensors --out scores.csv",
        "sample table.safetensors --out rows.csv --count {size}",
        f"report table.safetensors --data table.csv {FEW}",
    ],
    "columns": [
        "train --data table.csv --epochs 1 --out wide",
        "sample wide --out rows.csv --count 20000",
    ],
}
SETUP = """
import time, iwae
data, model = iwae.load_dataset("images.npy"), iwae.load("run/last.safetensors").model
few = data.test[: max(len(data.test) // 200, 2)]
started = time.perf_counter()
"""
FUNCTIONS = [
    'iwae.load_dataset("images.npy")',
    "iwae.fit(model, data, epochs=1)",
    "iwae.log_likelihood(model, data.test, 50)",
    "iwae.unit_activity(model, data.train)",
    "model.encode(data.train)",
    "iwae.ais(model, few, steps=10)",
    "iwae.bdmc(model, len(few), steps=10)",
]


def write_input(kind: str, size: int, folder: Path) -> None:
    """Images of 16 x 16 bits, or a table with a tenth of its cells empty. Each has eight hidden causes."""
    rng = np.random.default_rng(0)
    rows, columns = {"images": (size, 256), "rows": (size, 15), "columns": (1000, size)}[kind]
    values = rng.standard_normal((rows, 8), np.float32) @ rng.standard_normal((8, columns), np.float32)
    values += rng.standard_normal(values.shape, np.float32)
    if kind == "images":
        np.save(folder / "images.npy", (values > 1).reshape(-1, 16, 16))
        return
    frame = pd.DataFrame(values.round(2)).add_prefix("c")
    for name in frame.columns[::3]:
        frame[name] = pd.qcut(frame[name], 4, labels=list("abcd"))
    frame.mask(rng.random(frame.shape) < 0.1).to_csv(folder / "table.csv", index=False)


def measure(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Returns the seconds, or those that the job itself prints last, and the peak MiB."""
    with (folder / "output").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, text = time.perf_counter() - started, (folder / "output").read_text()
    if status:
        sys.exit(f"{arguments} failed:\n{text}")
    return float(text.split()[-1]) if arguments[0] == "-c" else seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SIZES), default=list(SIZES))
    print("| Job | Small, s | Large, s | Growth | Small, MiB | Large, MiB |\n|---|---|---|---|---|---|")
    for kind in parser.parse_args().only:
        sizes = SIZES[kind]
        jobs = {f"iwae {command}": ["-m", "iwae", *command.split()] for command in COMMANDS[kind]}
        if kind == "images":
            jobs |= {call: ["-c", f"{SETUP}{call}\nprint(time.perf_counter() - started)"] for call in FUNCTIONS}
        print(f"| **{sizes[0]:,} and {sizes[1]:,} {kind}** | | | {sizes[1] / sizes[0]:.0f}x | | |")
        with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as elsewhere:
            for size in sizes:
                Path(name, str(size)).mkdir()
                # A child's peak memory starts at its parent's, so this process stays small.
                elsewhere.submit(write_input, kind, size, Path(name, str(size))).result()
            for title, arguments in jobs.items():
                (small, small_peak), (large, large_peak) = (
                    measure([part.replace("{size}", str(size)) for part in arguments], Path(name, str(size)))
                    for size in sizes
                )
                figures = f"{small:.2f} | {large:.1f} | {large / small:.1f}x | {small_peak:.0f} | {large_peak:.0f}"
                print(f"| `{title}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
