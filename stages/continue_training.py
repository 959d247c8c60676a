"""Goes on from stage 8 with the other objective, as in the paper's Table 2."""

from iwae.pipeline.paths import Branch
from iwae.pipeline.stage import Stage
from stages.train import train_stage


def main(stage: Stage) -> None:
    (objective,) = stage.arguments
    train_stage(stage, f"continue_{objective}", "s8", Branch.continued(objective).metrics / "curve.csv")
