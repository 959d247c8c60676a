"""Removes the inactive units."""

from iwae.base.errors import NotPrunable
from iwae.base.files import write_json
from iwae.base.progress import log
from iwae.evaluation.activity import Activity
from iwae.models import checkpoint
from iwae.pipeline.analysis import studying
from iwae.pipeline.paths import MAIN, Branch
from iwae.pipeline.stage import Stage, plan


def prune_model(stage: Stage, branch: Branch) -> None:
    with studying(stage, branch.trained, {}, "prune") as study:
        study.activity, run, outcome = Activity.load(branch.results / "activity.safetensors"), study.run, {}
        try:
            small = study.pruned(plan("prune")["threshold"])
            log.info(f"Pruned from {run.model.count_parameters():,} to {small.model.count_parameters():,} parameters.")
        except NotPrunable as reason:
            small, outcome = run.with_model(run.model), {"not_pruned": str(reason)}
            log.warning(f"{reason} {branch.pruned} holds the whole model.")
    checkpoint.save(small, branch.pruned)
    write_json(branch.results / "pruning.json", outcome)


def main(stage: Stage) -> None:
    prune_model(stage, MAIN)
