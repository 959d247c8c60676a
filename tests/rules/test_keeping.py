"""Stated rules, and completing rows under rules from any proposals."""

import numpy as np
import pandas as pd
import pytest

import iwae
from iwae.rules import book, keeping
from iwae.rules.rows import Rows
from iwae.tables.opening import load_for_training


def shop(seed=0, rows=300):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"Unit price": rng.uniform(1, 50, rows).round(2), "count": rng.integers(1, 20, rows)})
    table["by air"] = rng.choice(["yes", "no"], rows)
    table["fee"] = np.where(table["by air"] == "yes", rng.uniform(5, 30, rows).round(2), np.nan)
    table["net"] = (table["Unit price"] * table["count"]).round(2)
    table["tip"] = rng.uniform(0, 9, rows).round(2)
    table["total"] = (table.net + table.tip).round(2)
    table[["first", "second", "third"]] = np.sort(rng.integers(100, 160, (rows, 3)))
    return table.assign(town=rng.choice(list("ABCDEF"), rows), land=lambda t: np.where(t.town < "D", "north", "south"))


def rules_and_rows(table, rules=None, no_rules=None):
    data, read = load_for_training(table, rules, no_rules)
    return book.from_json(data.schema.rules), read.rows()


@pytest.mark.parametrize("seed", range(4))
def test_any_proposals_become_rows_that_keep_every_rule(seed):
    rules, whole = rules_and_rows(shop(seed))
    assert len(book.rule_texts(rules, whole.columns)) >= 6
    rng = np.random.default_rng(seed)
    known = [np.where(rng.random(len(own)) < [0.2, 0.5, 0.8, 1][seed], np.nan, own) for own in whole.values.values()]
    others = [rng.choice(own[~np.isnan(own)], len(own)) for own in whole.values.values()]
    proposals = [np.where(np.isnan(own), other, own) for own, other in zip(known, others, strict=True)]

    def ranking(position, rows):
        return np.tile(np.arange(len(whole.columns[position].levels)), (len(rows), 1))

    values = keeping.completed(rules, Rows.of(known, whole.columns), proposals, ranking)
    table = pd.DataFrame(dict(zip(shop(), values, strict=True)))
    assert all(np.array_equal(new[~np.isnan(old)], old[~np.isnan(old)]) for new, old in zip(values, known, strict=True))
    assert (table.fee.isna() == (table["by air"] == 0)).all() and table.drop(columns="fee").ge(0).all(axis=None)
    assert ((table.town < 3) == (table.land == 0)).all() and (table["count"] % 1 == 0).all()
    assert ((table["first"] <= table.second) & (table.second <= table.third)).all()
    assert ((table.net + table.tip - table.total).abs() < 1e-6).all()
    # With the total and the price given, hardly any tip leaves a whole count.
    assert ((table["Unit price"] * table["count"] - table.net).abs() < 0.006).mean() > 0.995


def test_a_rounded_result_does_not_decide_a_finer_column():
    grams = np.random.default_rng(0).integers(1000, 90_000, 200)
    rules, rows = rules_and_rows(pd.DataFrame({"grams": grams, "kilos": (grams / 1000).round()}))
    assert book.rule_texts(rules, rows.columns) == ["kilos = 0.001 * grams"]
    one_gap_each = Rows.of([np.array([2400, np.nan]), np.array([np.nan, 7])], rows.columns)
    np.testing.assert_array_equal(keeping.deduced(rules, one_gap_each), [[2400, np.nan], [2, 7]])


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("TOTAL == unit price*count + `tip`", ["total = Unit price * count + tip"]),
        ("total - tip = net", ["net = total - tip"]),
        ("0 ≤ tip <= 10", ["0 <= tip", "tip <= 10"]),
        ("third >= (first + second) / 2", ["(first + second) / 2 <= third"]),
        ("Town decides land", ["town decides land"]),
        ("fee is empty if by air != YES", ["fee is empty if by air = no"]),
        ("land = 'north' when town = A or B", ["land = north if town = A or B"]),
    ],
)
def test_a_stated_rule_as_typed_and_as_printed(typed, printed):
    rules, rows = rules_and_rows(shop(), [typed], ["all"])
    assert book.rule_texts(rules, rows.columns) == printed and not any(rule.broken(rows).any() for rule in rules)
    assert rules_and_rows(shop(), printed, ["all"])[0] == rules == book.from_json(book.to_json(rules))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("total = nett + tip", "no column 'nett'"),
        ("total = net - tip", "rows break the rule"),
        ("total = __import__('os').mkdir('ran')", "only columns, numbers"),
        ("total = net +", "Write it as"),
        ("total", "Write it as"),
        ("1 = 1", "names no column"),
        ("total = land + 1", "holds classes"),
        ("fee is empty if by air = maybe", "no value 'maybe'"),
        ("fee is empty if town < C", "no order"),
        ("tip = " + "(" * 500 + "1" + ")" * 500, "at most 100 operators"),
        ("tip = " + "1" * 5000, "2,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_rule_is_refused(rule, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(iwae.IwaeError, match=message):
        rules_and_rows(shop(), [rule])
    assert not list(tmp_path.iterdir())


def test_turning_rules_off():
    def texts(*unwanted):
        rules, rows = rules_and_rows(shop(), no_rules=unwanted)
        return set(book.rule_texts(rules, rows.columns))

    assert texts() - texts("Total=net+tip") == {"total = net + tip"}
    assert texts() - texts("second") == {"first <= second", "second <= third"}
    with pytest.raises(iwae.IwaeError, match=r"(?s)No rule is called 'colour'.*town decides land"):
        texts("colour")
