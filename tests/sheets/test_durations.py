"""Durations with colons: hours worked, race times and the lengths of recordings."""

import re

import numpy as np
import pandas as pd
import pytest

import iwae
from iwae.sheets.times import parse_times, spell_times


@pytest.mark.parametrize(
    ("form", "seconds"),
    [
        ("h:mm", {"7:05": 25_500, "37:30": 135_000, "160:00": 576_000}),
        ("h:mm", {"-0:45": -2700, "-1:30": -5400, "2:00": 7200}),
        ("h:mm", {"08:15": 29_700, "24:00": 86_400, "25:10": 90_600}),
        ("h:mm:ss", {"0:00:59": 59, "26:00:01": 93_601, "100:10:00": 360_600}),
        ("h:mm:ss", {"9:58": 598, "41:07": 2467, "59:59": 3599, "1:02:33": 3753}),
        ("h:mm:ss", {"27:58,5": 1678.5, "31:02,0": 1862}),
        ("h:mm:ss", {"1:21.125": 81.125, "0:59.250": 59.25}),
    ],
)
def test_a_duration_is_read_as_its_seconds_and_written_as_it_was(form, seconds):
    texts = list(seconds)
    found = parse_times(texts, None)
    assert (found.form, found.seconds.tolist()) == (form, list(seconds.values()))
    assert spell_times(found.seconds, form, texts) == texts
    assert parse_times(spell_times(found.seconds, form), form).seconds.tolist() == list(seconds.values())
    for text, value in seconds.items():  # a model reads a new file as it read its own, however little that holds
        assert parse_times([text], form).seconds.tolist() == [value]


@pytest.mark.parametrize(
    ("form", "step"),
    [
        ("00:01:{:02.0f}", 1),
        ("{0:.0f}0:07:{0:02.0f}", 1),
        ("00:00:{:06.3f}", 0.001),
        ("1:{:05.2f}", 0.01),
        ("8:{:02.0f}", 60),
    ],
)
def test_times_keep_their_resolution(form, step):
    values = np.random.default_rng(0).uniform(9, 50, 200)
    frame = pd.DataFrame({"lap": list(map(form.format, values)), "size": values.round(1)})
    assert iwae.load_dataset(frame).schema.table[0].step == step


def test_hours_are_the_same_after_a_spreadsheet_has_saved_them():
    seconds = parse_times(["7:05", "37:30", "41:00"], None).seconds.tolist()
    for saved in (["7:05", "37:30:00", "41:00:00"], ["0 days 07:05:00", "1 days 13:30:00", "1 days 17:00:00"]):
        assert parse_times(saved, None).seconds.tolist() == parse_times(saved, "h:mm").seconds.tolist() == seconds


def test_one_mistyped_time_of_day_makes_no_duration():
    found = parse_times(["09:30", "17:45", "12:00", "93:00"], None)
    assert found.form == "%H:%M" and np.isnan(found.seconds).tolist() == [False, False, False, True]


def test_race_times_on_both_sides_of_an_hour_are_filled_and_drawn():
    rng = np.random.default_rng(0)
    km = rng.uniform(5, 21, 400).round(1)
    seconds = (330 * km + rng.normal(0, 40, 400)).round().astype(int)
    times = [f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}".removeprefix("0:") for s in seconds]
    frame = pd.DataFrame({"km": km, "time": [None] * 40 + times[40:]})
    table = iwae.TableModel(random_state=0).fit(frame)
    filled = table.transform(frame).time[:40].tolist()
    assert all(re.fullmatch(r"(1:)?[0-5]\d:[0-5]\d", text) for text in filled)
    assert np.abs(parse_times(filled, "h:mm:ss").seconds - seconds[:40]).mean() < 120
    drawn = parse_times(table.sample(500).time.tolist(), "h:mm:ss").seconds
    assert np.mean(drawn) == pytest.approx(seconds.mean(), rel=0.08)
