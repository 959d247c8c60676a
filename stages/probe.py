"""A linear probe on the codes, where there are labels."""

from typing import Any

from iwae.base.progress import log
from stages.common.branch import MAIN
from stages.common.optional import Settings, run_if_on
from stages.common.runner import Stage, run_stage


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.probe import NoClasses, linear_probe
    from stages.common.loading import load_inputs

    run, data = load_inputs(MAIN.trained, settings.pop("device"))
    try:
        return linear_probe(run.model, data, **settings)
    except NoClasses as reason:
        log.info(f"No probe. {reason}")
        return {}


def main(stage: Stage) -> None:
    run_if_on(stage, analyse)


if __name__ == "__main__":
    run_stage(__file__, main)
