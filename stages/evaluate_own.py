"""The user's own metrics, from the function that `evaluate.own` names."""

import json
from collections.abc import Mapping
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.import_paths import import_by_path
from iwae.pipeline.paths import MAIN
from iwae.pipeline.stage import Settings, Stage, run_if_on


def analyse(stage: Stage, settings: Settings) -> dict[str, Any]:
    from iwae.base import streams
    from iwae.pipeline.loading import load_run, prepared_data

    model, function = load_run(MAIN.trained, settings["device"]).model.eval(), import_by_path(settings["function"])
    with streams.borrowed_globals(streams.stream(settings["seed"], "own metrics")):
        metrics = function(model, prepared_data(), **settings["own"])
    try:
        if isinstance(metrics, Mapping):
            return json.loads(json.dumps(dict(metrics), default=lambda number: number.item(), allow_nan=False))
    except (AttributeError, RuntimeError, TypeError, ValueError):
        pass
    raise IwaeError(
        f'{settings["function"]} returned {metrics!r:.200}. Return finite numbers by name, as in {{"error": 0.1}}.'
    )


def main(stage: Stage) -> None:
    run_if_on(stage, "own", analyse)
