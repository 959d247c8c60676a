"""Runs the pipeline at full length in a clone of the last commit, and records it in metrics/paper/NAME.json.

The clone stays in runs/NAME, and the same command resumes it. A run that was stopped is recorded as far as it got.
"""

import argparse
import dataclasses
import itertools
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from ruamel.yaml import YAML

import iwae
from iwae.base.files import read_json, write_bytes, write_json
from iwae.extras.machine import processor_name
from iwae.kernels.common.choice import model_obstacle
from iwae.models.run import Run
from iwae.pipeline.commands import DVC, environment, run
from iwae.pipeline.sweeps.grid import parse_axes, with_overrides

ROOT = Path(__file__).resolve().parents[1]
STAGES = [f"s{number}" for number in range(1, 9)]
TRAINING = [f"train@{stage}" for stage in STAGES]
RESULTS = {"evaluate@test": "test", "activity": "units", "evaluate_pruned": "pruned", "evaluate@train": "train"}
CURVE_SAMPLES, CURVE_SAMPLES_WITHOUT_KERNELS = 50, 5
CURVE_ROWS = 60
RECORDED = ("parameters", "after", "commit", "processors", "seconds")


class Reproduction:
    def __init__(self, root: Path, name: str, parameters: dict[str, Any], after: str | None = None) -> None:
        self.root = root
        self.clone, self.record_file = root / "runs" / name, root / f"metrics/paper/{name}.json"
        self.state_file = self.clone / ".iwae/reproduction.json"
        self.handed_state = root / f"models/unfinished/{name}.json"
        self.handed_run = root / f"models/unfinished/{name}.safetensors"
        if any(key.startswith("data.") for key in parameters):
            raise iwae.IwaeError("Records are for the built-in data sets. Leave data.* as it is, and set dataset.")
        self.state = {"parameters": parameters, "commit": run(ROOT, "git", "rev-parse", "HEAD")}
        self.state |= {"processors": [], "seconds": {}, "finished": [], "curve": {}} | (
            {"after": after} if after else {}
        )
        if source := next(filter(Path.exists, (self.state_file, self.handed_state)), None):
            self.state = read_json(source)
        if self.state["parameters"] != parameters:
            raise iwae.IwaeError(f"{name} is a run of {self.state['parameters']}. Give those, or another name.")
        if (earlier := self.state.get("after")) != after:
            raise iwae.IwaeError(f"{name} has {f'--after {earlier}' if earlier else 'no --after'}. Give the same.")

    def make_clone(self) -> None:
        """A run that was handed over takes the untrained model's place, and each stage trains what is left of it."""
        yaml, commit, left = YAML(typ="safe", pure=True), self.state["commit"], self.state.get("epochs_left", {})
        overrides = self.state["parameters"] | {f"schedule.{stage}.epochs": epochs for stage, epochs in left.items()}
        start = self.handed_run if left else self._earlier_weights()
        values = with_overrides(run(ROOT, "git", "show", f"{commit}:params.yaml"), overrides)
        run(ROOT, "git", "clone", "--quiet", ".", self.clone)
        run(self.clone, "git", "checkout", "--quiet", commit)
        yaml.dump(values, self.clone / "params.yaml")
        if start:
            run(self.clone, *DVC, "repro", "init")
            write_bytes(self.clone / "data/checkpoints/s0.safetensors", start.read_bytes())
            run(self.clone, *DVC, "commit", "--force", "init")
        write_json(self.state_file, self.state)

    def make(self, target: str) -> None:
        machine = {"name": processor_name(), "threads": torch.get_num_threads()}
        if target in TRAINING and machine not in self.state["processors"]:
            self.state["processors"].append(machine)
        self._run_timed(target)
        if target in TRAINING:
            self.state["curve"][target] = self._score(self.checkpoint(target.removeprefix("train@")))
        self.state["finished"].append(target)
        self._write_record(self._latest(), self.state["curve"])
        write_json(self.state_file, self.state)
        if target == "evaluate_pruned":
            self.handed_state.unlink(missing_ok=True)
            self.handed_run.unlink(missing_ok=True)

    def hand_over(self) -> None:
        """Only reads the clone, so training may go on meanwhile."""
        if not self.state["curve"] or not self.state_file.exists():
            raise iwae.IwaeError(f"{self.clone} holds no finished stage. Run this without --hand-over first.")
        if self.state["parameters"].get("scheduler"):
            raise iwae.IwaeError("A scheduler's rates depend on the stages' lengths. Copy the whole clone instead.")
        latest, curve = self._latest(), dict(self.state["curve"])
        if self.handed_run.exists() and iwae.load(self.handed_run).step > latest.step:
            raise iwae.IwaeError(f"{self.handed_run} is ahead of {self.clone}. Delete the clone to go on from there.")
        lengths = [read_json(self.clone / f"data/plan/{stage}.json")["epochs"] for stage in STAGES]
        ends = itertools.accumulate(lengths, initial=self.checkpoint("s0").epoch)
        spans = zip(STAGES, itertools.pairwise(ends), strict=True)
        left = {stage: max(0, end - max(start, latest.epoch)) for stage, (start, end) in spans}
        iwae.save(latest, self.handed_run)
        write_json(self.handed_state, self.state | {"finished": list(curve), "epochs_left": left})
        if latest.epoch > max(point["epochs"] for point in curve.values()):
            curve[TRAINING[len(curve)]] = self._score(latest)
        self._write_record(latest, curve)

    def checkpoint(self, stage: str) -> Run:
        return iwae.load(self.clone / f"data/checkpoints/{stage}.safetensors")

    def _earlier_weights(self) -> Path | None:
        if not (name := self.state.get("after")):
            return None
        weights = self.root / f"models/{name}.safetensors"
        for needed in (self.record_file.with_stem(name), weights):
            if not needed.exists():
                raise iwae.IwaeError(f"--after {name} needs {needed}. Record that run with --weights first.")
        return weights

    def _latest(self) -> Run:
        paths = list(self.clone.glob("data/checkpoints/s?.safetensors"))
        if TRAINING[-1] not in self.state["finished"]:  # later resume files hold scores
            paths += self.clone.glob(".iwae/resume/*.safetensors")
        return max(map(iwae.load, paths), key=lambda saved: saved.step)

    def _run_timed(self, target: str) -> None:
        """Adds up each stage's wall time from DVC's output, over all attempts."""
        options = {"cwd": self.clone, "env": environment(PYTHONUNBUFFERED="1"), "text": True}
        stage, seconds, last = None, self.state["seconds"], time.monotonic()
        with subprocess.Popen(
            [*DVC, "repro", target], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
        ) as process:
            for line in process.stdout:
                print(line, end="", flush=True)
                if stage is not None and stage not in self.state["finished"]:
                    seconds[stage] = round(seconds.get(stage, 0) + time.monotonic() - last, 1)
                last = time.monotonic()
                if announced := re.match(r"(Running stage|Stage) '(.+?)'", line):
                    stage = announced[2] if announced[1] == "Running stage" else None
                write_json(self.state_file, self.state)
        if process.returncode:
            raise iwae.IwaeError(f"{target} did not finish. The same command resumes it.")

    def _score(self, trained: Run) -> dict[str, Any]:
        data = iwae.load_dataset(self.state["parameters"].get("dataset", "mnist"))
        samples = CURVE_SAMPLES_WITHOUT_KERNELS if model_obstacle(trained.model) else CURVE_SAMPLES
        nll = -iwae.log_likelihood(trained.model, data.test, samples).mean
        return {"epochs": trained.epoch, "test_nll": round(nll, 3), "samples": samples}

    def _write_record(self, latest: Run, curve: dict[str, Any]) -> None:
        state, history = self.state, latest.history
        kept = sorted({round(len(history) ** (row / (CURVE_ROWS - 1))) for row in range(CURVE_ROWS)})
        record = {name: state[name] for name in RECORDED if name in state} | {
            "backward_pass": {
                "resample": latest.settings.get("resample") or "all",
                "precision": latest.settings.get("precision") or "float32",
            },
            "results": {
                name: read_json(self.clone / f"metrics/{name}.json")
                for stage, name in RESULTS.items()
                if stage in state["finished"]
            },
            "stages": curve,
            "history": {name: [round(history[epoch - 1][name], 6) for epoch in kept] for name in history[0]},
        }
        write_json(self.record_file, record)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("-S", action="append", default=[], metavar="NAME=VALUE", help="as in dvc exp run")
    parser.add_argument("--until", choices=[*TRAINING, *RESULTS], default="evaluate@train", help="the last stage")
    parser.add_argument("--weights", type=Path, help="a file for the trained model, without the optimiser's state")
    parser.add_argument("--after", metavar="NAME", help="go on from that record's weights, models/NAME.safetensors")
    parser.add_argument("--hand-over", action="store_true", help="save the run in models/unfinished/; train nothing")
    parser.add_argument("--root", type=Path, default=ROOT, help="where runs/, metrics/ and models/ are written")
    arguments = parser.parse_args()
    axes = parse_axes(arguments.S)
    if any(len(values) > 1 for values in axes.values()):
        raise iwae.IwaeError("Give each parameter one value. iwae sweep runs grids.")
    parameters = {"preset": "paper"} | {name: values[0] for name, values in axes.items()}
    reproduction = Reproduction(arguments.root.resolve(), arguments.name, parameters, arguments.after)
    if arguments.hand_over:
        reproduction.hand_over()
        return
    if not reproduction.state_file.exists():
        reproduction.make_clone()
    targets = [*TRAINING, *RESULTS]
    for target in targets[: targets.index(arguments.until) + 1]:
        if target not in reproduction.state["finished"]:
            reproduction.make(target)
    if arguments.weights:
        iwae.save(dataclasses.replace(reproduction.checkpoint("s8"), optimizer_state={}), arguments.weights)


if __name__ == "__main__":
    try:
        main()
    except iwae.IwaeError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command resumes.")
