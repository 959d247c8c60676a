"""Dates and times: reading them as seconds since 1970, and writing new ones in the same form and zone."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from iwae.base.errors import IwaeError
from iwae.sheets import durations
from iwae.sheets.grid import spread_out

LOOKS_LIKE_TIME = re.compile(
    r"(?!\d+\.\d+$)\d+[-/.: ]\w*\W*\d.*"  # 2023-06-23 or 12:30, but not 1999.12
    r"|[A-Za-z]{3,9}\W.*\d\d.*|\d+(?:\W?|[a-z]{2} )[A-Za-z]{3,9}\W?.*\d"  # June 2023, 23-Jun-23, 3rd May 23
    r"|-?\d+ days .*|-\d+:\d\d.*|\d{4}\W?Q\d|Q\d\W\d{4}|\d{4}年.*"
)
CLOCK = re.compile(
    r"(?P<date>.*?)(?P<gap>[ T,]*)(?P<clock>\d\d?:\d\d(?P<seconds>:\d\d)?)(?P<fraction>[.,]\d+)?"
    r"(?P<half> ?[AaPp][Mm])?(?P<zone> ?(?:Z|[A-Z]{3,4})?(?:[+-]\d\d?(?::?\d\d)?)?)"
)
UNGUESSED = (  # by pandas
    *("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y年%m月%d日"),
    *("%d-%b-%y", "%d %b %y", "%d%b%Y", "%d%b%y", "%b-%y", "%b %Y", "%B %Y", "%m/%Y", "%Y/%m", "%Y年%m月"),
)
DAY_ENDING = re.compile(r"(?<!\d)(\d\d?)(?:st|nd|rd|th)\b", re.IGNORECASE)  # a format has "th" for them all
ENDINGS = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
COMPACT = {6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
FEWEST_COMPACT = 8  # different values, below which numbers look like dates by chance
REAL_DATES = (-6.2e10, 2.2e11)  # the years 1 and 9999 stand for "always" and "never"
MOST_DECIMALS = 6  # of a second: float64 holds no more beside the seconds since 1970


class Times(NamedTuple):
    seconds: np.ndarray  # NaN where a cell is no time
    form: str  # as for strftime, without fractions of a second or the zone; or that of a duration


def looks_like_times(sample: Sequence[str]) -> bool:
    """A quick look, before any format is tried."""
    seasons = (re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", cell) for cell in sample)
    if all(years and (int(years[1]) + 1) % 100 == int(years[2]) for years in seasons):  # 2010-11 and 2011-12
        return False
    return sum(bool(LOOKS_LIKE_TIME.fullmatch(cell)) for cell in sample) > len(sample) / 2 or bool(_compact(sample))


def parse_times(texts: Sequence[str], known: str | None) -> Times | None:
    """Reads different texts under the format that fits most of them, if any does. `known` decides a tie."""
    known = known and re.sub(r"([.,]%f)? ?(%[zZ])?$", "", known)
    some = [texts[row] for row in spread_out(np.arange(len(texts)), 50)]
    forms = _formats(some, known)
    if known in durations.WITH_COLONS:  # short ones would pass for times of day
        forms = [own for own in forms if own in durations.FORMS]
    elif known is None and any(map(durations.PARTS.fullmatch, some)) and (form := durations.duration_form(texts)):
        forms = [form]
    likely = [form for form in forms if np.isfinite(_parse(some, form)).sum() > len(some) / 2]
    if not likely:
        return None
    readings = {form: _parse(texts, form) for form in likely}
    most = max(np.isfinite(seconds).sum() for seconds in readings.values())
    best, *rivals = (form for form, seconds in readings.items() if np.isfinite(seconds).sum() == most)
    for rival in rivals:
        differs = np.flatnonzero(np.nan_to_num(readings[rival] - readings[best]))
        if len(differs) and known in (best, *rivals):
            best = known
            break
        if len(differs):
            other = "year" if rival.startswith("%y") else "month"
            raise IwaeError(
                f"holds {texts[differs[0]]!r}, where the day and the {other} may be either way round. "
                f"Set its type to {best} or to {rival}."
            )
    seconds = readings[best]
    return Times(np.where((REAL_DATES[0] < seconds) & (seconds < REAL_DATES[1]), seconds, np.nan), best)


def spell_times(
    seconds: np.ndarray, form: str, like: Sequence[str] = (), zone: str = "", decimals: int = 0
) -> list[str]:
    """Writes times as the cells in `like` are written, each in the zone of the nearest of those.

    Without such cells, they have this `zone` and these `decimals` of a second.
    """
    if form in durations.FORMS:
        return durations.spell_durations(seconds, form, like)
    tails, known, mark = np.array([zone], object), np.zeros(1), "."
    if like:
        known = _parse(like, form)
        bare, fractions, zones = zip(*map(_split, like), strict=True)
        local = np.floor(known + [_offset(own) for own in zones])
        upper = np.char.upper(bare[:200])
        for padded in ("%d", "%m", "%H", "%I"):
            forms = form, form.replace(padded, f"%-{padded[1]}")
            form = max(forms, key=lambda own: np.sum(np.char.upper(_format(local[:200], own)) == upper))
        longest = max(fractions, key=len)
        mark, decimals = longest[:1], len(longest[1:])
        tails, known = np.array(zones, object)[np.argsort(known)], np.sort(known)
    nearest = np.searchsorted((known[1:] + known[:-1]) / 2, seconds)
    digits = min(decimals, MOST_DECIMALS)
    whole, parts = np.divmod((seconds * 10**digits).round().astype(np.int64), 10**digits)
    texts = _format(whole + np.array(list(map(_offset, tails)), float)[nearest], form)
    if like and all(map(str.isupper, like)):
        texts = list(map(str.upper, texts))
    elif "%p" in form and like and _split(like[0])[0].endswith("m"):
        texts = [text[:-2] + text[-2:].lower() for text in texts]
    if decimals:
        fraction = f"{mark}{{:0{digits}}}" + "0" * (decimals - digits)
        ends = [len(text.rstrip(" APMapm")) for text in texts]
        texts = [
            text[:end] + fraction.format(part) + text[end:]
            for text, end, part in zip(texts, ends, parts.tolist(), strict=True)
        ]
    return list(map(str.__add__, texts, tails[nearest]))


def zone_of(cell: str) -> str:
    return _split(cell)[2]


def _split(cell: str) -> tuple[str, str, str]:
    """The date and the clock time, any fraction of a second, and any zone."""
    if not (parts := CLOCK.fullmatch(cell)):
        return cell, "", ""
    return cell[: parts.end("clock")] + (parts["half"] or ""), parts["fraction"] or "", parts["zone"]


def _offset(zone: str) -> int:
    """Seconds ahead of UTC. A zone that has only a name counts as UTC."""
    if not zone or not (parts := re.search(r"([+-])(\d\d?):?(\d\d)?$", zone)):
        return 0
    return int(parts[1] + "1") * (3600 * int(parts[2]) + 60 * int(parts[3] or 0))


def _compact(sample: Sequence[str]) -> list[str]:
    """The format of dates such as 20230623, if these may be some."""
    dated = [cell for cell in set(sample) if re.fullmatch(r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(\d\d(\d{6})?)?", cell)]
    return [COMPACT[len(min(dated))]] if len(dated) >= max(FEWEST_COMPACT, 0.9 * len(set(sample))) else []


def _formats(sample: Sequence[str], known: str | None) -> list[str]:
    forms = _compact(sample)
    for cell in sample[:: len(sample) // 4 + 1]:
        date, clock = cell, ""
        if parts := CLOCK.fullmatch(cell):
            hours, half = ("%I", parts["half"][:-2] + "%p") if parts["half"] else ("%H", "")
            date, clock = parts["date"], f"{parts['gap']}{hours}:%M{':%S' * bool(parts['seconds'])}{half}"
        if re.fullmatch(r"\d{4}\W?Q[1-4]|Q[1-4]\W\d{4}", cell):
            return [re.sub(r"\d{4}", "%Y", re.sub(r"Q\d", "Q%q", cell))]
        if " days" in date:
            return [durations.WITH_DAYS]
        date = DAY_ENDING.sub(r"\1th", date)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the very ambiguity that we look for
            guessed = [guess_datetime_format(date, dayfirst) for dayfirst in (False, True) if not date.isdigit()]
        # Nobody puts the day between the year and the month, or the month first between dots.
        usual = [form for form in guessed if form and not re.match(r"%Y.?%d|%m\.%d", form)]
        forms += [form + clock for form in (*usual, *UNGUESSED)] if date else [clock]
    return list(dict.fromkeys(filter(None, [*forms, known])))


def _parse(texts: Sequence[str], form: str) -> np.ndarray:
    if form in durations.FORMS:
        return durations.parse_durations(texts, form)
    bare, rest = list(texts), np.zeros(len(texts))
    if "%q" in form:
        bare = [re.sub(r"Q([1-4])\b", lambda quarter: f"Q{3 * int(quarter[1]) - 2}", text) for text in texts]
        form = form.replace("%q", "%m")
    if "%M" in form and bare:
        bare, fractions, zones = map(list, zip(*map(_split, texts), strict=True))
        rest += [float(f"0.{part[1:]}") - _offset(zone) for part, zone in zip(fractions, zones, strict=True)]
    if re.search(r"%-?dth", form):
        bare = [DAY_ENDING.sub(r"\1th", text) for text in bare]
    if "%b" in form:
        bare = [text.replace("Sept", "Sep") for text in bare]
    is_iso = re.fullmatch(r"%Y-%m-%d([ T]%H:%M(:%S)?)?", form)  # whose cells may mix dates and times
    try:
        times = pd.to_datetime(bare, format="ISO8601" if is_iso else form, errors="coerce", utc=True)
    except (ValueError, re.error):  # not a format
        return np.full(len(texts), np.nan)
    since_1970 = times.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
    seconds = since_1970 / np.timedelta64(1, "s") + rest
    shorter = re.sub(r":%S|(?<=.)[ T,]*%[HI]:%M(?!:%S)( ?%p)?", "", form)  # a spreadsheet drops :00, and midnight
    if "%d" in form and shorter != form and len(unread := np.flatnonzero(np.isnan(seconds))):
        seconds[unread] = _parse([texts[row] for row in unread.tolist()], shorter)
    return seconds


def _format(seconds: np.ndarray, form: str) -> list[str]:
    """A form without days gives the nearest month or quarter."""
    half_days = 45 if "%q" in form else 0 if re.search(r"%-?[dMj]", form) else 15
    times = pd.DatetimeIndex((seconds + 86400 * half_days).round().astype("datetime64[s]"))
    form = form.replace("%Z", "UTC").replace("%z", "+0000")  # a zone before the year is part of the format
    texts = (times.to_period("Q") if "%q" in form else times).strftime(form).tolist()
    if re.search(r"%-?dth", form):
        return [DAY_ENDING.sub(lambda day: day[1] + ENDINGS.get(int(day[1]), "th"), text) for text in texts]
    return texts
