"""Which rules are found, and that none is found where there is none."""

import numpy as np
import pandas as pd
import pytest

from iwae.rules import book
from iwae.tables.opening import load_for_training


def found(frame, **options):
    schema = load_for_training(frame, **options)[0].schema
    return book.rule_texts(book.from_json(schema.rules), schema.modelled)


def amounts(rng, rows=300):
    return pd.DataFrame({"a": rng.uniform(5, 90, rows).round(2), "b": rng.uniform(-40, 200, rows).round(2)}).assign(
        n=rng.integers(1, 40, rows), noise=rng.normal(size=rows).round(3)
    )


EQUATIONS = {
    "c = a + b": lambda t: (t.a + t.b).round(2),
    "c = a * n": lambda t: (t.a * t.n).round(2),
    "c = 1.19 * a": lambda t: (1.19 * t.a).round(2),
    "c = 1.8 * b + 32": lambda t: (1.8 * t.b + 32).round(2),
    "c = a + b + 2.5 * n": lambda t: (t.a + t.b + 2.5 * t.n).round(2),
    "c = 10000 * n / a ^ 2": lambda t: (1e4 * t.n / t.a**2).round(1),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("rule", EQUATIONS)
def test_an_equation_is_found_despite_gaps_and_slips(rule, seed):
    table = amounts(rng := np.random.default_rng(seed)).assign(c=EQUATIONS[rule])
    table.loc[:2, "c"] *= [1000, 0.1, 1.7]
    assert rule in found(table.mask(rng.random(table.shape) < 0.15))


def test_a_term_that_is_seldom_other_than_zero():
    table = amounts(np.random.default_rng(0), 1000).assign(toll=lambda t: np.where(t.index % 45, 0, t.n / 4))
    assert "c = a + b + toll" in found(table.assign(c=(table.a + table.b + table.toll).round(2)))


def test_large_amounts_add_up_to_the_cent():
    table = pd.DataFrame(np.random.default_rng(0).uniform(1e6, 9e7, (200, 2)).round(2), columns=["a", "b"])
    assert found(table.assign(c=(table.a + table.b).round(2))) == ["c = a + b"]


def test_times_count_in_days():
    rng = np.random.default_rng(0)
    start, nights = (
        pd.Timestamp("2024-01-13") + pd.to_timedelta(rng.integers(0, 300, 200), "D"),
        rng.integers(1, 30, 200),
    )
    table = pd.DataFrame({"start": start, "nights": nights, "end": start + pd.to_timedelta(nights, "D")})
    assert found(table) == ["end = start + nights"]


@pytest.mark.parametrize("seed", range(5))
def test_correlations_and_gaps_that_depend_on_other_columns_are_no_rules(seed):
    rng = np.random.default_rng(seed)
    cause = rng.normal(size=600)
    table = pd.DataFrame(
        {
            "age": (45 + 12 * cause).round().clip(18),
            "group": pd.cut(cause + rng.normal(size=600), 4, labels=list("pqrs")),
        }
    )
    table = table.assign(
        price=(20 * table.age + rng.normal(30, 5, 600)).round(2), score=(cause + rng.normal(size=600)).round(2)
    )
    table["income"] = np.where(rng.logistic(size=600) < 3 * cause, np.nan, np.exp(rng.normal(8, 0.5, 600)).round())
    assert found(table) == found(pd.concat([table, table[:200]])) == []


def test_blanks_that_do_not_apply():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(5, 70, 500), "job": rng.choice(["none", "clerk", "cook", "pupil"], 500)})
    table["drinks"] = np.where(table.age < 18, np.nan, rng.poisson(20, 500))
    table["pay"] = np.where(table.job.isin(["none", "pupil"]), np.nan, rng.normal(3000, 300, 500).round())
    gappy = table.mask(rng.random(table.shape) < 0.05)
    assert found(gappy) == ["drinks is empty if age <= 17", "pay is empty if job = none or pupil"]


def test_a_lookup_stores_nothing_of_a_single_person():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"patient_id": [f"P{n}" for n in range(12)], "ward": list("abc") * 4, "floor": [3, 7, 9] * 4})
    table = people.loc[np.arange(12).repeat(40)].assign(pulse=rng.integers(50, 120, 480))
    rules = book.from_json(load_for_training(table)[0].schema.rules)
    assert {type(rule).__name__ for rule in rules} == {"SameWithin"}  # each ward has only four people


def test_an_id_decides_and_an_ignored_column_does_not():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ticket": np.arange(200) // 2, "fare": rng.uniform(5, 90, 100).round(2).repeat(2)})
    table["age"] = rng.integers(1, 80, 200)
    assert found(table, id_column="ticket") == ["ticket decides fare"] and found(table, ignore_columns="ticket") == []
