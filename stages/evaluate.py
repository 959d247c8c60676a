"""The NLL of one split: `evaluate SPLIT`."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from iwae.core.data import Split
from iwae.core.files import write_json, write_text
from iwae.core.progress import log
from iwae.core.run import Run
from iwae.core.tensorfile import read_tensors, write_tensors
from iwae.evaluation.estimate import Estimate
from iwae.evaluation.likelihood import Scoring
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.resume import SAVE_SECONDS, finished_score_file, resume_file
from stages.common.runner import Stage, plan, run_stage


def score(stage: Stage, branch: Branch, part: str, run: Run, split: Split, settings: dict[str, Any]) -> Estimate:
    """L_k, resuming after a kill. `part` tells apart the estimates of one stage."""
    scoring = Scoring(run.model, split, settings["samples"], settings["seed"], settings["backend"])
    key, last_saved = stage.key(part, scoring.backend), time.monotonic()
    path, whole = resume_file(key), finished_score_file(key, branch.trained)

    def save(parts: list[Tensor]) -> None:
        nonlocal last_saved
        if sum(map(len, parts)) == len(split):
            write_tensors(whole, "resume", {}, {"table": torch.cat(parts)})
            path.unlink(missing_ok=True)
        elif time.monotonic() - last_saved >= SAVE_SECONDS:
            write_tensors(path, "resume", {}, {"table": torch.cat(parts)})
            last_saved = time.monotonic()

    finished = next((read_tensors(file, "resume")[1]["table"] for file in (whole, path) if file.exists()), None)
    if finished is not None:
        log.info(f"Resuming after {len(finished):,} examples.")
    return scoring.run(finished, save)


def evaluate_split(stage: Stage, branch: Branch, name: str) -> None:
    settings = plan("evaluate")
    run, data = load_inputs(branch.trained, settings["device"])
    estimate = score(stage, branch, name, run, getattr(data, name)[: settings["examples"]], settings)
    estimate.save(branch.results / f"{name}.safetensors")
    write_json(branch.metrics / f"{name}.json", estimate.metrics() | {"epochs": run.epoch})
    _write_bounds(branch.metrics / f"curves/{name}_bound.csv", estimate)
    log.info(f"{name}: {estimate.describe(run.epoch)}")
    if name == "test" and (warning := estimate.warning()):
        log.warning(warning)


def _write_bounds(path: Path, estimate: Estimate) -> None:
    write_text(
        path, "samples,nll\n" + "".join(f"{count},{-bound:.4f}\n" for count, bound in estimate.by_samples.items())
    )


def main(stage: Stage) -> None:
    evaluate_split(stage, MAIN, *stage.arguments)


if __name__ == "__main__":
    run_stage(__file__, main)
