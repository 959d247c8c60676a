"""Checks every parameter, and writes each stage's effective settings to a file of its own."""

from iwae.base.errors import IwaeError
from iwae.base.files import write_json
from iwae.base.progress import log
from iwae.pipeline.plan import make_plans
from iwae.pipeline.stage import Stage


def main(stage: Stage) -> None:
    try:
        plans = make_plans(stage.params)
    except IwaeError as error:
        raise IwaeError(f"params.yaml: {error}") from None
    for name, plan in plans.items():
        write_json(f"data/plan/{name}.json", plan)
    report, settings = plans["report"], plans["s8"]["settings"]
    log.info(
        f"Plan: {sum(report['epochs']):,} epochs of {settings['objective']} with k={settings['k']}, "
        f"then L_{plans['evaluate']['samples']} (preset {report['preset']})."
    )
