"""Checks every parameter, and writes each stage's effective settings to a file of its own."""

from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.base.files import write_json
from iwae.base.progress import log
from iwae.pipeline.plan import make_plans
from stages.common.inputs import read_yaml
from stages.common.runner import Stage, run_stage


def main(stage: Stage) -> None:
    try:
        plans = make_plans(read_yaml(Path("params.yaml")))
    except IwaeError as error:
        raise IwaeError(f"params.yaml: {error}") from None
    for name, plan in plans.items():
        write_json(f"data/plan/{name}.json", plan)
    report, settings = plans["report"], plans["s8"]["settings"]
    log.info(
        f"Plan: {sum(report['epochs']):,} epochs of {settings['objective']} with k={settings['k']}, "
        f"then L_{plans['evaluate']['samples']} (preset {report['preset']})."
    )


if __name__ == "__main__":
    run_stage(__file__, main)
