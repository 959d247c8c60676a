"""Runs the pipeline at full length in a clone of the last commit, and records it in metrics/paper/NAME.json.

The clone stays in runs/NAME, and the same command resumes it. A run that was stopped is recorded as far as it got.
"""

import argparse
import dataclasses
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import torch
from ruamel.yaml import YAML

import iwae
from iwae.core.files import read_json, write_json
from iwae.harness.machine import processor_name
from iwae.project.tools import DVC, run
from iwae.sweeps.grid import parse_axes, with_overrides

ROOT = Path(__file__).resolve().parents[1]
TRAINING = [f"train@s{number}" for number in range(1, 9)]
RESULTS = {"evaluate@test": "test", "activity": "units", "evaluate_pruned": "pruned", "evaluate@train": "train"}
CURVE_SAMPLES = 50
CURVE_ROWS = 60


class Reproduction:
    def __init__(self, clone, parameters):
        self.clone, self.path = clone, clone / ".iwae/reproduction.json"
        if not self.path.exists():
            self._start(parameters)
        self.state = read_json(self.path)
        if self.state["parameters"] != parameters:
            raise iwae.IwaeError(f"{clone} holds a run of {self.state['parameters']}. Give those, or another name.")

    def _start(self, parameters):
        if any(name.startswith("data.") for name in parameters):
            raise iwae.IwaeError("Records are for the built-in data sets. Leave data.* as it is, and set dataset.")
        yaml = YAML(typ="safe", pure=True)
        values = with_overrides(yaml.load(run(ROOT, "git", "show", "HEAD:params.yaml")), parameters)
        run(ROOT, "git", "clone", "--quiet", ".", self.clone)
        yaml.dump(values, self.clone / "params.yaml")
        state = {"parameters": parameters, "commit": run(self.clone, "git", "rev-parse", "HEAD")}
        write_json(self.path, state | {"processors": [], "seconds": {}, "finished": [], "curve": {}})

    def make(self, target):
        """Adds up each stage's wall time from DVC's output, over all attempts."""
        if target in self.state["finished"]:
            return
        machine = {"name": processor_name(), "threads": torch.get_num_threads()}
        if target in TRAINING and machine not in self.state["processors"]:
            self.state["processors"].append(machine)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"DVC_NO_ANALYTICS": "1", "PYTHONUNBUFFERED": "1", "PATH": path}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        stage, seconds, last = None, self.state["seconds"], time.monotonic()
        with subprocess.Popen([*DVC, "repro", target], cwd=self.clone, env=environment, **output) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if stage is not None:
                    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - last, 1)
                last = time.monotonic()
                if announced := re.match(r"(Running stage|Stage) '(.+?)'", line):
                    stage = announced[2] if announced[1] == "Running stage" else None
                write_json(self.path, self.state)
        if process.returncode:
            raise iwae.IwaeError(f"{target} did not finish. The same command resumes it.")
        self.state["finished"].append(target)
        write_json(self.path, self.state)

    def checkpoint(self, stage):
        return iwae.load(self.clone / f"data/checkpoints/{stage.removeprefix('train@')}.safetensors")

    def score(self, stage):
        if stage not in self.state["curve"]:
            trained, data = self.checkpoint(stage), iwae.load_dataset(self.state["parameters"].get("dataset", "mnist"))
            nll = -iwae.log_likelihood(trained.model, data.test, CURVE_SAMPLES).mean
            self.state["curve"][stage] = {"epochs": trained.epoch, "test_nll": round(nll, 3), "samples": CURVE_SAMPLES}
            write_json(self.path, self.state)

    def record(self):
        state = self.state
        trained = [stage for stage in TRAINING if stage in state["curve"]]
        history = self.checkpoint(trained[-1]).history
        kept = sorted({round(len(history) ** (row / (CURVE_ROWS - 1))) for row in range(CURVE_ROWS)})
        return {name: state[name] for name in ("parameters", "commit", "processors", "seconds")} | {
            "results": {
                name: read_json(self.clone / f"metrics/{name}.json")
                for stage, name in RESULTS.items()
                if stage in state["finished"]
            },
            "stages": {stage: state["curve"][stage] for stage in trained},
            "history": {name: [round(history[epoch - 1][name], 6) for epoch in kept] for name in history[0]},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("-S", action="append", default=[], metavar="NAME=VALUE", help="as in dvc exp run")
    parser.add_argument("--until", choices=[*TRAINING, *RESULTS], default="evaluate@train", help="the last stage")
    parser.add_argument("--weights", type=Path, help="a file for the trained model, without the optimiser's state")
    parser.add_argument("--root", type=Path, default=ROOT, help="where runs/ and metrics/paper/ are written")
    arguments = parser.parse_args()
    axes = parse_axes(arguments.S)
    if any(len(values) > 1 for values in axes.values()):
        raise iwae.IwaeError("Give each parameter one value. iwae sweep runs grids.")
    parameters = {"preset": "paper"} | {name: values[0] for name, values in axes.items()}
    reproduction = Reproduction(arguments.root.resolve() / "runs" / arguments.name, parameters)
    targets = [*TRAINING, *RESULTS]
    for target in targets[: targets.index(arguments.until) + 1]:
        reproduction.make(target)
        if target in TRAINING:
            reproduction.score(target)
        write_json(arguments.root / f"metrics/paper/{arguments.name}.json", reproduction.record())
        if target == TRAINING[-1] and arguments.weights:
            iwae.save(dataclasses.replace(reproduction.checkpoint(target), optimizer_state={}), arguments.weights)


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
