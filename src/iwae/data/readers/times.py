"""Dates and times, as seconds since 1970."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from iwae.base.errors import IwaeError

LOOKS_LIKE_TIME = re.compile(r"\d+\D.*\d|\w+\W+\d{4}$")
UNGUESSED = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%y %H:%M", "%d/%m/%y %H:%M", "%H:%M:%S", "%H:%M")


def seconds_of(times: pd.Series) -> np.ndarray:
    epoch = pd.Timedelta(0) if times.dtype.kind == "m" else pd.Timestamp(0, tz="UTC" if times.dt.tz else None)
    return (times - epoch).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def parse_times(texts: Sequence[str], known: str | None) -> tuple[np.ndarray, str] | None:
    """Under the format that fits the most texts, and that format. None unless most fit. NaN for those that do not."""
    if not texts or not (known or any(map(LOOKS_LIKE_TIME.search, texts[:5]))):
        return None
    some = list(texts[:: len(texts) // 50 + 1])
    likely = [form for form in _formats(some, known) if np.isfinite(_parse(some, form)).mean() > 0.5]
    readings = {form: _parse(texts, form) for form in likely}
    most = max((np.isfinite(seconds).sum() for seconds in readings.values()), default=0)
    best = [form for form, seconds in readings.items() if np.isfinite(seconds).sum() == most]
    if not best:
        return None
    for rival in best[1:] if best[0] != known else ():
        differs = np.flatnonzero(np.nan_to_num(readings[rival] - readings[best[0]]))
        if len(differs) and rival != "ISO8601":
            raise IwaeError(
                f"holds {texts[differs[0]]!r}, where the day and the month may be either way round. "
                f"Set its type to {best[0]} or to {rival}."
            )
    return readings[best[0]], "%Y-%m-%d %H:%M:%S" if best[0] == "ISO8601" else best[0]


def _formats(texts: Sequence[str], known: str | None) -> list[str]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the very ambiguity that we look for
        guessed = [guess_datetime_format(text, dayfirst) for text in texts[:3] for dayfirst in (False, True)]
    # Nobody puts the day between the year and the month, or the month first between dots.
    usual = [form for form in guessed if form and not re.match(r"%Y.?%d|%m\.%d", form)]
    return list(dict.fromkeys(filter(None, [known, *usual, *UNGUESSED, "ISO8601"])))


def _parse(texts: Sequence[str], form: str) -> np.ndarray:
    try:
        return seconds_of(pd.to_datetime(pd.Series(texts), format=form, errors="coerce", utc=True))
    except (ValueError, re.error):  # not a format
        return np.full(len(texts), np.nan)
