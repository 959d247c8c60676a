"""The figures and the report after a change of objective."""

from iwae.pipeline.paths import Branch
from iwae.pipeline.stage import Stage, plan
from stages.report import write_report


def main(stage: Stage) -> None:
    write_report(Branch.continued(*stage.arguments), ["pruned"], before=plan("s8")["settings"])
