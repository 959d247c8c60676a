"""Time stamps with fractions of a second, as logs and sensors write them."""

import re

import numpy as np
import pandas as pd
import pytest

import iwae
from iwae.sheets.times import parse_times, spell_times

MONTH = 30 * 86400


def requests(span, usual_wait, unit):
    """A log in which a request's size decides how long it takes."""
    rng = np.random.default_rng(0)
    size = rng.integers(1, 1000, 300)
    wait = usual_wait * (0.1 + size / 500 + rng.uniform(0, 0.05, 300))
    start = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.uniform(0, span, 300), unit="s")
    end = start + pd.to_timedelta(wait, unit="s")
    return pd.DataFrame({"start": start.as_unit(unit), "end": end.as_unit(unit), "size": size})


def waits(frame):
    return (pd.to_datetime(frame.end) - pd.to_datetime(frame.start)).dt.total_seconds()


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S.{}",
        "%Y-%m-%dT%H:%M:%S.{}+05:30",
        "%d.%m.%Y %H:%M:%S,{}",
        "%H:%M:%S.{}Z",
        "%m/%d/%Y %I:%M:%S.{} %p",
    ],
)
@pytest.mark.parametrize("digits", [1, 3, 6, 9])
def test_a_time_is_written_as_it_was_read(form, digits):
    times = requests(MONTH, 1, "us").start
    texts = [time.strftime(form).format(f"{time.microsecond:06}000"[:digits]) for time in times]
    found = parse_times(texts, None)
    assert spell_times(found.seconds, found.form, texts) == texts


def test_a_fraction_that_rounds_up_carries_into_the_date():
    assert spell_times(np.array([86399.9996]), "%Y-%m-%d %H:%M:%S", decimals=3) == ["1970-01-02 00:00:00.000"]


@pytest.mark.parametrize(
    ("span", "usual_wait", "unit", "as_text"),
    [(MONTH, 0.2, "ms", True), (20, 0.2, "ms", False), (MONTH, 1e-4, "us", False), (3600, 0.01, "ns", False)],
)
def test_waits_shorter_than_a_second_are_filled_and_drawn(span, usual_wait, unit, as_text):
    whole = requests(span, usual_wait, unit)
    frame = whole.astype({"start": "string", "end": "string"}) if as_text else whole.copy()
    frame.loc[:19, "end"], frame.loc[20:39, "start"] = None, None
    table = iwae.TableModel(random_state=0).fit(frame)
    filled, drawn = table.transform(frame), table.sample(300)
    assert table.rules_ == ["start <= end"]
    assert filled.dtypes.equals(frame.dtypes)
    assert (waits(filled) - waits(whole))[:40].abs().mean() < 0.15 * usual_wait
    assert waits(drawn).min() > 0
    assert waits(drawn).mean() == pytest.approx(waits(whole).mean(), rel=0.15)
    if as_text:
        assert all(re.fullmatch(r".{19}\.\d{3}", cell) for cell in [*filled.end, *drawn.start, *drawn.end])


def test_a_frames_short_durations_keep_their_fractions():
    log = requests(MONTH, 0.2, "ms")
    whole = pd.DataFrame({"took": log.end - log.start, "size": log["size"]})
    frame = whole.assign(took=whole.took.where(whole.index >= 30))
    filled = iwae.TableModel(random_state=0).fit_transform(frame)
    assert filled.took.dtype == whole.took.dtype
    assert (filled.took - whole.took)[:30].abs().mean() < pd.Timedelta(milliseconds=30)
