"""Changes one choice at a time at an equal budget, and records each change of the NLL in metrics/ablation.json.

The experiments run in a clone of the last commit, runs/ablation. The same command goes on with those that are left.
"""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

import torch

import iwae
from iwae.base.files import read_json, write_json
from iwae.extras.machine import processor_name
from iwae.pipeline.commands import DVC, run

ROOT = Path(__file__).resolve().parents[1]
CLONE, RECORD = ROOT / "runs/ablation", ROOT / "metrics/ablation.json"
BASE = {"recipe": "best", "network.kind": "resnet", "prior": "normal", "posterior": "normal", "k": 1, "seed": 0}
CHANGES = [
    {},
    {"prior": "mixture"},
    {"prior": "vamp"},
    {"prior": "flow"},
    {"posterior": "flow"},
    {"network.kind": "mlp"},
    {"network.kind": "ladder"},
    {"k": 16},
    {"seed": 1},
]


def train(parameters: dict[str, object], checkpoint: Path) -> float:
    """Returns the seconds of the training stages."""
    arguments = [f"-S{name}={value}" for name, value in parameters.items()]
    run(CLONE, *DVC, "exp", "run", *arguments, "init")
    started = time.monotonic()
    run(CLONE, *DVC, "exp", "run", *arguments, "train@s8")
    shutil.copyfile(CLONE / "data/checkpoints/s8.safetensors", checkpoint)
    return round(time.monotonic() - started, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--examples", type=int, default=1000)
    options = parser.parse_args()
    if not CLONE.exists():
        run(ROOT, "git", "clone", "--quiet", ".", CLONE)
        for key in ("user.name", "user.email"):
            run(CLONE, "git", "config", key, run(ROOT, "git", "config", key, check=False) or "iwae")
    base, state = BASE | {"budget": options.budget}, CLONE / ".iwae/ablation.json"
    record = {"parameters": base, "commit": run(CLONE, "git", "rev-parse", "HEAD"), "scoring": vars(options)}
    record |= {"processors": [{"name": processor_name(), "threads": torch.get_num_threads()}]}
    runs = read_json(state) if state.exists() else record | {"runs": {}}
    if any(runs[name] != value for name, value in record.items()):
        raise iwae.IwaeError(f"{CLONE} was started with other options, or on another machine. Delete it to start anew.")
    for number, change in enumerate(CHANGES):
        label = " ".join(f"{name}={value}" for name, value in change.items()) or "base"
        if label not in runs["runs"]:
            seconds = train(base | change, CLONE / f".iwae/{number}.safetensors")
            scoring = [f"--samples={options.samples}", f"--examples={options.examples}", "--json"]
            pair = [".iwae/0.safetensors", f".iwae/{number}.safetensors"]
            comparison = json.loads(run(CLONE, sys.executable, "-m", "iwae", "compare", *pair, *scoring))
            runs["runs"][label] = {"seconds": seconds, **comparison}
            write_json(state, runs)
            print(label, runs["runs"][label], flush=True)
    write_json(RECORD, runs)


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
