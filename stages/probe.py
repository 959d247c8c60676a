"""A linear probe on the codes, where there are labels."""

from typing import Any

from iwae.base.progress import log
from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.evaluation.probe import NoClasses, linear_probe
    from iwae.pipeline.loading import load_run, prepared_data

    run, data = load_run(MAIN.trained, settings.pop("device")), prepared_data()
    try:
        return linear_probe(run.model, data, **settings)
    except NoClasses as reason:
        log.info(f"No probe. {reason}")
        return {}


def main(stage: Stage) -> None:
    run_if_on(stage, stage.name, analyse)
