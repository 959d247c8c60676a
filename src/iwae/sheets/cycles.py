"""Times that start again: a time of day at midnight, and a year of two digits at the end of a century.

Bedtimes from 22:00 to 01:00 would lie at both ends of a day, with their mean at noon. So the cycle is cut where the
column has no values, and those past the cut are moved one cycle back.
"""

from collections.abc import Sequence

import numpy as np

DAY = 86400
CENTURY = 36525 * DAY  # from any day since March 1900
LEAST_GAP = 1 / 12  # of the cycle
LEAST_SHARE, FEWEST_MOVED = 0.05, 5  # a few long durations may look like late times of day


def find_cut(seconds: np.ndarray, form: str) -> float | None:
    """Returns the middle of the widest gap, if the values lie much closer together across the cycle's usual end."""
    cycle, values = _length(form), np.sort(seconds[np.isfinite(seconds)])
    if not cycle or len(values) < 2:
        return None
    last = int(np.diff(values).argmax())
    gap, across_the_end = values[last + 1] - values[last], cycle - (values[-1] - values[0])
    has_enough = cycle == CENTURY or len(values) - 1 - last >= max(LEAST_SHARE * len(values), FEWEST_MOVED)
    return float(values[last] + gap / 2) if has_enough and gap > max(2 * across_the_end, LEAST_GAP * cycle) else None


def unwrapped(seconds: np.ndarray, form: str, cut: float | None) -> np.ndarray:
    return seconds if cut is None else np.where(seconds > cut, seconds - _length(form), seconds)


def wait_between(start: np.ndarray, end: np.ndarray, forms: Sequence[str]) -> np.ndarray:
    """Returns the seconds from start to end, which are written in `forms`. From 23:50 to 00:20 is half an hour."""
    wait, (cycle, other) = end - start, map(_length, forms)
    return wait - cycle * np.floor(wait / cycle + 0.25) if cycle and cycle == other else wait


def _length(form: str) -> int:
    return CENTURY if "%y" in form else DAY if form.startswith(("%H", "%I")) and "%d" not in form else 0
