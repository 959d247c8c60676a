"""Repeats the analysis after a change of objective."""

from iwae.pipeline.paths import Branch
from iwae.pipeline.stage import Stage
from stages.activity import measure_activity
from stages.evaluate import evaluate_split
from stages.evaluate_pruned import evaluate_pruned
from stages.prune import prune_model


def main(stage: Stage) -> None:
    branch = Branch.continued(*stage.arguments)
    evaluate_split(stage, branch, "test")
    evaluate_split(stage, branch, "train")
    measure_activity(stage, branch)
    prune_model(stage, branch)
    evaluate_pruned(stage, branch)
