"""Analyses that can be off. Their stages always exist, because the report depends on them."""

from collections.abc import Callable
from typing import Any

from iwae.base.errors import DoesNotApply, NotPrunable
from iwae.base.files import write_json
from iwae.base.progress import log
from stages.common.runner import Stage, plan

Settings = dict[str, Any]


def run_if_on(stage: Stage, analysis: Callable[[Stage, Settings], dict[str, Any]]) -> None:
    """An analysis imports PyTorch only when it is called, so one that is off returns at once."""
    settings = plan(stage.name)
    try:
        metrics = analysis(stage, settings) if settings else {}
    except DoesNotApply as reason:
        log.warning(reason)
        metrics = {"not_pruned" if isinstance(reason, NotPrunable) else "not_run": str(reason)}
    write_json(f"metrics/{stage.name}.json", metrics)
