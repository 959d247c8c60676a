"""The figures and the report after a change of objective."""

from stages.common.branch import Branch
from stages.common.runner import Stage, plan, run_stage
from stages.report import write_report


def main(stage: Stage) -> None:
    write_report(Branch.continued(*stage.arguments), ["pruned"], before=plan("s8")["settings"])


if __name__ == "__main__":
    run_stage(__file__, main)
