"""Removes the inactive units."""

from iwae.core import checkpoint
from iwae.core.files import write_json
from iwae.core.progress import log
from iwae.core.run import Run
from iwae.evaluation.activity import Activity
from iwae.evaluation.pruning import prune
from iwae.evaluation.wiring import NotPrunable
from stages.common.branch import MAIN, Branch
from stages.common.loading import load_inputs
from stages.common.runner import Stage, plan, run_stage


def prune_model(branch: Branch) -> None:
    run, _ = load_inputs(branch.trained)
    outcome = {}
    try:
        small = prune(run.model, Activity.load(branch.results / "activity.safetensors"), plan("prune")["threshold"])
        log.info(f"Pruned from {run.model.count_parameters():,} to {small.count_parameters():,} parameters.")
    except NotPrunable as reason:
        small, outcome = run.model, {"not_pruned": str(reason)}
        log.warning(f"{reason} {branch.pruned} holds the whole model.")
    checkpoint.save(Run(small, run.position, settings=run.settings), branch.pruned)
    write_json(branch.results / "pruning.json", outcome)


def main(stage: Stage) -> None:
    prune_model(MAIN)


if __name__ == "__main__":
    run_stage(__file__, main)
