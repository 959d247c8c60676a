"""Measures which latent units the model uses."""

from iwae.core.files import write_json
from iwae.core.progress import log
from iwae.evaluation.activity import Activity, unit_activity
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.resume import release
from stages.common.runner import Stage, plan, run_stage


def measure_activity(branch: Branch) -> None:
    settings = plan("activity")
    run, data = load_inputs(branch.trained, settings["device"])
    release(branch.trained)
    if None in run.model.units:
        activity = Activity([], [])
        log.info("Activity is not measured: the latent layer is a map, not a flat vector.")
    else:
        activity = unit_activity(run.model, data.train, seed=settings["seed"])
        counts = zip(activity.active(), map(len, activity), strict=True)
        log.info(f"Active units: {', '.join(f'{active} of {size}' for active, size in counts)}.")
    activity.save(branch.results / "activity.safetensors")
    write_json(branch.metrics / "units.json", activity.metrics())


def main(stage: Stage) -> None:
    measure_activity(MAIN)


if __name__ == "__main__":
    run_stage(__file__, main)
