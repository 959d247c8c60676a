"""Analyses that can be off. Their stages always exist, because the report depends on them."""

from collections.abc import Callable
from typing import Any

from iwae.core.files import write_json
from stages.common.runner import plan

Settings = dict[str, Any]


def run_if_on(name: str, analysis: Callable[[Settings], dict[str, Any]]) -> None:
    """An analysis imports PyTorch only when it is called, so one that is off returns at once."""
    settings = plan(name)
    write_json(f"metrics/{name}.json", analysis(settings) if settings else {})
