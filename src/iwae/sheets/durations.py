"""Lengths of time, such as `2 days 03:00:00`, `37:30` or `1:02:33`: reading them as seconds, and writing new ones.

Two parts are hours and minutes, unless the column also has three parts or fractions, as a stopwatch writes them.
Minutes and seconds alone look the same, and a model of them differs only in its unit.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

WITH_DAYS, TWO_PARTS, THREE_PARTS = FORMS = ("duration", "h:mm", "h:mm:ss")
WITH_COLONS = (TWO_PARTS, THREE_PARTS)
PARTS = re.compile(r"(?P<sign>-?)(?P<first>\d{1,6}):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?")
FEWEST_OFF_THE_CLOCK = 2  # different values; one alone may be a mistyped time of day


def duration_form(texts: Sequence[str]) -> str | None:
    """Returns the form of different texts that have colons, unless a clock could show them."""
    found = _matches(texts)
    off_the_clock = [parts for parts in found if parts["sign"] or parts["fraction"] or int(parts["first"]) >= 24]
    if len(off_the_clock) < FEWEST_OFF_THE_CLOCK or len(found) <= len(texts) / 2:
        return None
    thirds = {parts["third"] for parts in found}
    is_from_excel = thirds == {None, "00"} and all(parts["third"] for parts in off_the_clock)  # 7:05, but 37:30:00
    has_two = (thirds == {None} or is_from_excel) and not any(parts["fraction"] for parts in found)
    return TWO_PARTS if has_two else THREE_PARTS


def parse_durations(texts: Sequence[str], form: str) -> np.ndarray:
    """Returns seconds, with NaN where a text is not of this form."""
    if form == WITH_DAYS:
        return pd.to_timedelta(list(texts), errors="coerce").total_seconds().to_numpy()

    def seconds(parts: re.Match[str] | None) -> float:
        if parts is None or (form == TWO_PARTS and parts["fraction"]):
            return np.nan
        size = 60.0 * int(parts["first"]) + int(parts["second"])
        if parts["third"] or form == TWO_PARTS:
            size = 60 * size + int(parts["third"] or 0)
        size += float(f"0.{(parts['fraction'] or '')[1:]}")
        return -size if parts["sign"] else size

    return np.array([seconds(PARTS.fullmatch(text)) for text in texts])


def spell_durations(seconds: np.ndarray, form: str, like: Sequence[str] = ()) -> list[str]:
    """Writes durations as the cells in `like` are written."""
    if form == WITH_DAYS:
        return list(map(str, pd.to_timedelta((seconds * 1e6).round(), unit="us")))
    known = _matches(like)
    digits = 1 if any(len(parts["first"]) == 1 for parts in known) else 2
    always_hours = all(parts["third"] for parts in known)
    fraction = max((parts["fraction"] or "" for parts in known), key=len, default="")
    needed = next((places for places in range(3) if np.allclose(seconds, seconds.round(places), 0, 1e-6)), 3)
    mark, decimals = fraction[:1] or ".", len(fraction[1:]) if known or form == TWO_PARTS else needed

    def spelt(value: float) -> str:
        size, part = divmod(round(abs(value) / 60 if form == TWO_PARTS else abs(value) * 10**decimals), 10**decimals)
        has_three = form == THREE_PARTS and (always_hours or size >= 3600)
        first, *rest = (*divmod(size // 60, 60), size % 60) if has_three else divmod(size, 60)
        text = ":".join([f"{first:0{digits}}", *(f"{own:02}" for own in rest)])
        return "-" * (value < 0) + text + f"{mark}{part:0{decimals}}" * (decimals > 0)

    return list(map(spelt, seconds.tolist()))


def _matches(texts: Sequence[str]) -> list[re.Match[str]]:
    return list(filter(None, map(PARTS.fullmatch, texts)))
