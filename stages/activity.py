"""Measures which latent units the model uses."""

from iwae.base.files import write_json
from iwae.base.progress import log
from stages.common.branch import MAIN, Branch
from stages.common.resume import release
from stages.common.runner import Stage, plan, run_stage
from stages.studies import studying


def measure_activity(stage: Stage, branch: Branch) -> None:
    with studying(stage, branch.trained, plan("activity"), "activity") as study:
        release(branch.trained)
        activity = study.activity
    counts = zip(activity.active(), map(len, activity), strict=True)
    log.info(f"Active units: {', '.join(f'{active} of {size}' for active, size in counts)}.")
    activity.save(branch.results / "activity.safetensors")
    write_json(branch.metrics / "units.json", activity.metrics())


def main(stage: Stage) -> None:
    measure_activity(stage, MAIN)


if __name__ == "__main__":
    run_stage(__file__, main)
