"""Goes on from stage 8 with the other objective, as in the paper's Table 2."""

from stages.common.branch import Branch
from stages.common.runner import Stage, run_stage
from stages.train import train_stage


def main(stage: Stage) -> None:
    (objective,) = stage.arguments
    train_stage(stage, f"continue_{objective}", "s8", Branch.continued(objective).metrics / "curve.csv")


if __name__ == "__main__":
    run_stage(__file__, main)
