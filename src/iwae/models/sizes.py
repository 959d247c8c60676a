"""The widths of a model's layers: the paper's, or the user's."""

from collections.abc import Mapping, Sequence
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.validation import check_count

PAPER_LATENT = {1: [50], 2: [100, 50]}
FIRST_HIDDEN, UPPER_HIDDEN = [200, 200], [100, 100]


def resolve_sizes(layers: int | None, latent: Any = None, hidden: Any = None) -> tuple[list[int], list[list[int]]]:
    """The latent units of each stochastic layer, and the hidden widths of each encoder.

    `hidden` is one list of widths for each layer, or a single list for them all.
    """
    if latent is not None and not _is_list(latent):
        latent = [latent]
    layers = check_count("layers", (1 if latent is None else len(latent)) if layers is None else layers)
    if latent is None and layers not in PAPER_LATENT:
        raise IwaeError(
            f"layers is {layers}: it should be 1 or 2, unless latent gives a size for each layer, "
            "such as latent=[100,50,25] for three."
        )
    latent = PAPER_LATENT[layers] if latent is None else latent
    if hidden is None:
        hidden = [FIRST_HIDDEN] + [UPPER_HIDDEN] * (layers - 1)
    elif not _is_list(hidden):
        hidden = [[hidden]] * layers
    elif not hidden or not all(map(_is_list, hidden)):
        hidden = [hidden] * layers
    for name, sizes in (("latent", latent), ("hidden", hidden)):
        if len(sizes) != layers:
            raise IwaeError(f"{name} is {sizes}, but layers is {layers}: give one entry for each stochastic layer.")
    return (
        [check_count("latent", size) for size in latent],
        [[check_count("hidden", width) for width in widths] for widths in hidden],
    )


def resolve_groups(latent: Any) -> dict[str, list[int]]:
    """A ladder's `latent` as one list and, if it has a list for each resolution, the `depths`: how long those are."""
    if not _is_list(latent) or not any(map(_is_list, latent)):
        return {"latent": resolve_sizes(None, latent)[0]}
    *maps, top = latent
    if _is_list(top) or not all(map(_is_list, maps)):
        raise IwaeError(
            f"latent is {latent}: it should have a list of channels for each resolution, "
            "and last the units of the top vector, as in [[4,4],[4,4],16]."
        )
    channels = [size for sizes in maps for size in sizes]
    return {"latent": resolve_sizes(None, [*channels, top])[0], "depths": [len(sizes) for sizes in maps]}


def given_groups(design: Mapping[str, Any]) -> list[Any]:
    """The way back from `resolve_groups`."""
    if "depths" not in design:
        return design["latent"]
    channels = iter(design["latent"])
    return [*([next(channels) for _ in range(depth)] for depth in design["depths"]), *channels]


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)
