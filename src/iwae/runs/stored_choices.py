"""The choices that a run folder's checkpoint, or a warm start's, has already made for `iwae train`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.tensorfile import read_tensors
from iwae.models.sizes import given_groups
from iwae.runs.plan import Request, names_network


def stored_header(path: Path) -> dict[str, Any] | None:
    """Returns a checkpoint's header, or None for any other file. Whatever opens it next says what is wrong."""
    with suppress(IwaeError):
        return read_tensors(path, "checkpoint")[0]
    return None


def as_stored(request: Request, earlier: Any, warm: Any, names_layers: bool) -> Request:
    """Fills in what the request leaves open from the header of the folder's checkpoint, or else of the warm start's."""
    is_plain = names_layers or (warm and not warm["data"].get("table"))
    if is_plain and request.network["kind"] is None and request.recipe != "best":
        request = replace(request, network={**request.network, "kind": "mlp"})
    if stored := earlier or warm:
        sizes = _recipes_sizes(request, stored["architecture"])
        left_open = {name: size for name, size in sizes.items() if request.network[name] is None}
        request = replace(request, network={**request.network, **left_open})
    if earlier and earlier["data"].get("table"):  # release 0.2 gave every such run recipe=best, and k=1
        was_best = (
            request.recipe in (None, "released")
            and earlier["settings"].get("hide_cells")
            and earlier["settings"].get("average")
        )
        settings = {**request.settings, "k": request.settings["k"] or earlier["settings"].get("k")}
        request = replace(request, recipe="best" if was_best else request.recipe, settings=settings)
    return request


def _recipes_sizes(request: Request, design: dict[str, Any]) -> dict[str, Any]:
    """The stored sizes that the recipe would choose anew: from the table's length, or from the budget."""
    if design["kind"] == "table" and request.network["kind"] in (None, "table"):
        return {"hidden": design["hidden"]}
    if design["kind"] == "ladder" and request.recipe == "best" and not names_network(request.network):
        return {"latent": given_groups(design), "hidden": design["hidden"], "prior": design.get("prior", "normal")}
    return {}
