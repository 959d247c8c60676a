"""A date is the same date however it is spelt, and a new one is spelt as its neighbours are."""

import datetime as dt

import numpy as np
import pytest

import iwae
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


def test_a_day_that_could_be_the_year_is_refused():
    with pytest.raises(iwae.IwaeError, match="the day and the year may be either way round"):
        parse_times(["22-04-15", "23-11-30", "21-01-17"], None)
