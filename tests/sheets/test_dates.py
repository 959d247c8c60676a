"""A date is the same date however it is spelt, and a new one is spelt as its neighbours are."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import iwae
from iwae.sheets.cycles import find_cut
from iwae.sheets.times import looks_like_times, parse_times, spell_times

DAYS = [dt.date(1995, 1, 1) + dt.timedelta(int(day)) for day in np.random.default_rng(0).permutation(9000)[:150]]


def ending(day):
    return "th" if day.day in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(day.day % 10, "th")


def check(texts, days):
    found = parse_times(texts, None)
    assert looks_like_times(texts)
    assert (found.seconds / 86400).tolist() == [(day - dt.date(1970, 1, 1)).days for day in days]
    assert spell_times(found.seconds, found.form, texts) == texts


@pytest.mark.parametrize(
    "form",
    [
        *("{0:%d-%m-%y}", "{0:%m-%d-%y}", "{0:%y-%m-%d}", "{0:%d %b %y}", "{0:%d%b%Y}", "{0:%d%b%y}"),
        *("{0.year}年{0.month}月{0.day}日", "{0:%B} {0.day}{1}, {0.year}", "{0.day}{1} {0:%B %Y}"),
    ],
)
def test_days(form):
    check([form.format(day, ending(day)) for day in DAYS], DAYS)


@pytest.mark.parametrize("form", ["Q{1} {0}", "Q{1}/{0}", "{0}Q{1}", "{0}-Q{1}"])
def test_quarters(form):
    quarters = [(year, quarter) for year in range(2001, 2006) for quarter in range(1, 5)]
    check([form.format(*own) for own in quarters], [dt.date(year, 3 * quarter - 2, 1) for year, quarter in quarters])


@pytest.mark.parametrize(
    "texts",
    [
        ["13.09.2021 18:32:05", "14.09.2021 07:15", "15.09.2021"],
        ["9/13/2021 6:32:05 PM", "9/14/2021 7:15 AM", "9/15/2021"],
        ["13 Sep 2021, 18:32:05", "14 Sept 2021, 07:15:00", "15 Sept 2021"],
    ],
)
def test_seconds_and_midnight_may_be_left_out(texts):
    times = pd.to_datetime(["2021-09-13 18:32:05", "2021-09-14 07:15:00", "2021-09-15 00:00:00"])
    assert parse_times(texts, None).seconds.tolist() == [time.timestamp() for time in times]


def test_a_twelve_hour_clock_keeps_its_letter_case():
    found = parse_times(texts := ["1:34pm", "9:05am", "11:00pm"], None)
    assert spell_times(found.seconds, found.form, texts) == texts


@pytest.mark.parametrize(("zone", "given"), [("UTC", None), ("+0000", "%a %b %d %H:%M:%S %z %Y")])
def test_a_zone_before_the_year_is_written_too(zone, given):
    texts = [f"Fri Mar 01 13:55:36 {zone} 2024", f"Mon Mar 18 02:05:00 {zone} 2024"]
    found = parse_times(texts, given)
    assert spell_times(found.seconds, found.form, texts) == texts


def test_seasons_are_no_months():
    assert not looks_like_times(["1999-00", "2009-10", "2010-11", "2011-12"])
    assert looks_like_times(["2010-10", "2010-11", "2011-12"])


def test_a_day_that_could_be_the_year_is_refused():
    with pytest.raises(iwae.IwaeError, match="the day and the year may be either way round"):
        parse_times(["22-04-15", "23-11-30", "21-01-17"], None)


def test_bedtimes_are_filled_around_midnight_in_any_file(tmp_path):
    rng = np.random.default_rng(0)
    minutes = rng.normal(-10, 50, 300).round().astype(int)
    bedtimes = [f"{minute // 60 % 24:02}:{minute % 60:02}" for minute in minutes]
    frame = pd.DataFrame({"slept": (7 - minutes / 60 + rng.normal(0, 0.3, 300)).round(2), "bed": bedtimes})
    table = iwae.TableModel(random_state=0).fit(frame)
    late, early = table.transform(pd.DataFrame({"slept": [6.5, 7.5, 8.0], "bed": [None, None, "23:00"]})).bed[:2]
    assert "00:10" < late < "00:50" and "23:10" < early < "23:50"
    usual, odd = table.score_samples(pd.DataFrame({"slept": [8.0, 8.0], "bed": ["23:00", "19:00"]}))
    assert usual > -2 and odd < -3


def test_a_trip_across_midnight_is_as_long_as_any_other():
    rng = np.random.default_rng(0)
    start, length = rng.integers(0, 1440, 300), rng.integers(20, 90, 300)
    start[:10] = rng.integers(1425, 1440, 10)
    leaves, arrives = ([f"{m // 60 % 24:02}:{m % 60:02}" for m in own] for own in (start, start + length))
    frame = pd.DataFrame({"leaves": leaves, "arrives": [None] * 10 + arrives[10:], "minutes": length})
    table = iwae.TableModel(random_state=0).fit(frame)
    for rows in (table.transform(frame)[:10], table.sample(200)):
        taken = (pd.to_timedelta(rows.arrives + ":00") - pd.to_timedelta(rows.leaves + ":00")).dt.seconds / 60
        assert (taken - rows.minutes).abs().mean() < 4


@pytest.mark.parametrize(("first", "last"), [(1940, 2005), (1925, 2010), (1968, 2003), (1975, 2020), (2020, 2065)])
def test_years_of_two_digits_stay_in_order(first, last):
    days = pd.date_range(f"{first}-01-01", f"{last}-12-31", 300, normalize=True)
    column = iwae.load_dataset(pd.DataFrame({"day": days.strftime("%d-%b-%y"), "size": days.day / 7})).schema.table[0]
    assert [column.low, column.high] == [days[0].timestamp(), days[-1].timestamp()]


@pytest.mark.parametrize("seed", range(5))
def test_short_lengths_with_a_long_tail_are_not_cut(seed):
    lengths = np.random.default_rng(seed).exponential(3 * 3600, 200).clip(max=86000)
    assert find_cut(lengths, "%H:%M") is None
