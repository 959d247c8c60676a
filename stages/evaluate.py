"""The NLL of one split: `evaluate SPLIT`."""

from pathlib import Path

from iwae.base.files import write_json, write_text
from iwae.base.progress import log
from iwae.evaluation.estimate import Estimate
from iwae.pipeline.analysis import studying
from iwae.pipeline.paths import MAIN, Branch
from iwae.pipeline.stage import Stage, plan


def evaluate_split(stage: Stage, branch: Branch, name: str) -> None:
    with studying(stage, branch.trained, plan("evaluate"), name) as study:
        run, estimate = study.run, study.score(name)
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
