"""Measures which latent units the model uses."""

from iwae.base.files import write_json
from iwae.base.progress import log
from iwae.pipeline.analysis import studying
from iwae.pipeline.paths import MAIN, Branch
from iwae.pipeline.resume_files import release
from iwae.pipeline.stage import Stage, plan


def measure_activity(stage: Stage, branch: Branch) -> None:
    with studying(stage, branch.trained, plan("activity"), "activity") as study:
        release(branch.last_stage)
        activity = study.activity
    counts = zip(activity.active(), map(len, activity), strict=True)
    log.info(f"Active units: {', '.join(f'{active} of {size}' for active, size in counts)}.")
    activity.save(branch.results / "activity.safetensors")
    write_json(branch.metrics / "units.json", activity.metrics())


def main(stage: Stage) -> None:
    measure_activity(stage, MAIN)
