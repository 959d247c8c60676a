"""Times the commands and the public functions on a small input and on one ten times the usual size.

The figures are the wall time and the process's peak memory, on Linux. A command's time includes starting Python, and a
function's does not. The inputs are random, and nothing was tuned to them.
"""

import argparse
import os
import re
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
        "impute table.csv --out filled.csv --save-model wide.safetensors",
        "sample wide.safetensors --out rows.csv --count 20000",
    ],
}
SETUPS = {
    "images": """
data, model = iwae.load_dataset("images.npy"), iwae.load("run/last.safetensors").model
few = data.test[: max(len(data.test) // 200, 2)]
labelled = iwae.load_dataset("labelled.npz", key="x", label_column="y")
pixels = data.test.observed().reshape(1, -1, 256)
activity, estimate = iwae.unit_activity(model, data.test), iwae.log_likelihood(model, data.test, 2)
""",
    "rows": """
import pandas as pd
frame = pd.read_csv("table.csv")
""",
}
FUNCTIONS = {
    "images": [
        'iwae.load_dataset("images.npy")',
        "iwae.mlp(data), iwae.conv(data), iwae.resnet(data), iwae.ladder(data)",
        "iwae.fit(model, data, epochs=1)",
        "iwae.log_likelihood(model, data.test, 50)",
        "iwae.compare(estimate, estimate)",
        "iwae.unit_activity(model, data.train)",
        "iwae.prune(model, activity, 1e-9)",
        'iwae.save(model, "m.safetensors"), iwae.load("m.safetensors"), iwae.warm_start(model, "m.safetensors")',
        "model.encode(data.train)",
        "model.sample(len(data.train))",
        "model.log_weights(data.test[:10_000], 5)",
        "iwae.linear_probe(model, labelled)",
        "iwae.ais(model, few, steps=10)",
        "iwae.bdmc(model, len(few), steps=10)",
        "iwae.inference_gap(model, few, iwae.log_likelihood(model, few, 50), steps=10)",
        "iwae.psnr(pixels, pixels / 2), iwae.dice(pixels, pixels), iwae.one_hot(pixels.long(), 2)",
        'iwae.write_predictions("predictions.h5", pixels)',
    ],
    "rows": [
        "table = iwae.TableModel().fit(frame)",
        "table.transform(frame)",
        "table.intervals(frame)",
        "table.draws(frame, 5)",
        "table.explain(frame)",
        "table.sample(len(frame))",
    ],
}
# Each call's own peak of memory: Linux forgets the earlier one when 5 is written to clear_refs.
TIMED = """
open("/proc/self/clear_refs", "w").write("5")
started = time.perf_counter()
{}
print("measured", time.perf_counter() - started, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def write_input(kind: str, size: int, folder: Path) -> None:
    """Images of 16 x 16 bits, or a table with a tenth of its cells empty. Each has eight hidden causes."""
    rng = np.random.default_rng(0)
    rows, columns = {"images": (size, 256), "rows": (size, 15), "columns": (1000, size)}[kind]
    values = rng.standard_normal((rows, 8), np.float32) @ rng.standard_normal((8, columns), np.float32)
    values += rng.standard_normal(values.shape, np.float32)
    if kind == "images":
        np.save(folder / "images.npy", images := (values > 1).reshape(-1, 16, 16))
        np.savez(folder / "labelled.npz", x=images, y=values[:, :10].argmax(1))
        return
    frame = pd.DataFrame(values.round(2)).add_prefix("c")
    for name in frame.columns[::3]:
        frame[name] = pd.qcut(frame[name], 4, labels=list("abcd"))
    frame.mask(rng.random(frame.shape) < 0.1).to_csv(folder / "table.csv", index=False)


def run(arguments: list[str], folder: Path) -> tuple[float, float, str]:
    """Returns the seconds, the peak MiB and the output of Python with these arguments."""
    with (folder / "output").open("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, text = time.perf_counter() - started, (folder / "output").read_text()
    if status:
        sys.exit(f"A job failed:\n{text}")
    return seconds, usage.ru_maxrss / 1024, text


def measure(kind: str, size: int, folder: Path) -> list[tuple[float, float]]:
    """Returns the seconds and the peak MiB of each command, and then of each function."""
    figures = [run(["-m", "iwae", *command.format(size=size).split()], folder)[:2] for command in COMMANDS[kind]]
    if kind in FUNCTIONS:
        text = run(["-c", "import time, iwae" + SETUPS[kind] + "".join(map(TIMED.format, FUNCTIONS[kind]))], folder)[2]
        figures += [(float(seconds), int(peak) / 1024) for seconds, peak in re.findall(r"measured (\S+) (\d+)", text)]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SIZES), default=list(SIZES))
    print("| Job | Small, s | Large, s | Growth | Small, MiB | Large, MiB |\n|---|---|---|---|---|---|")
    for kind in parser.parse_args().only:
        sizes = SIZES[kind]
        titles = [*(f"iwae {command.format(size='N')}" for command in COMMANDS[kind]), *FUNCTIONS.get(kind, ())]
        print(f"| **{sizes[0]:,} and {sizes[1]:,} {kind}** | | | {sizes[1] / sizes[0]:.0f}x | | |")
        results = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as elsewhere:
                # A child's peak memory starts at its parent's, so this process stays small.
                elsewhere.submit(write_input, kind, size, Path(folder)).result()
                results.append(measure(kind, size, Path(folder)))
        for title, (small, small_peak), (large, large_peak) in zip(titles, *results, strict=True):
            figures = f"{small:.2f} | {large:.1f} | {large / small:.0f}x | {small_peak:.0f} | {large_peak:.0f}"
            print(f"| `{title}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
