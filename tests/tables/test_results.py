"""What the three jobs give on small tables with rules, skewed values and gross errors, after their full training."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import iwae
from tests.helpers import FIXTURES


@functools.cache
def fit(name):
    frame = pd.read_csv(FIXTURES / f"tables/{name}.csv")
    return frame, iwae.TableModel().fit(frame)


def filled_drawn_and_sampled(name):
    frame, model = fit(name)
    return model.transform(frame), *model.draws(frame, 2), model.sample(1000)


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [
        ("rule-sum", lambda t: ((t.goods + t.shipping - t.total).abs() < 1e-9).all() and (t > 0).all(axis=None)),
        ("rule-start-end", lambda t: (t.start_year <= t.end_year).all()),
        ("rule-lookup", lambda t: t.notna().all(axis=None) and t.groupby("code")["product"].nunique().max() == 1),
        ("towns", lambda t: t.groupby("town").region.nunique().max() == 1),
        ("rule-per-person", lambda t: (t.groupby("person")[["birth_year", "height_cm"]].nunique() == 1).all(axis=None)),
    ],
)
def test_rules_hold_in_filled_cells_draws_and_samples(name, is_kept):
    assert all(map(is_kept, filled_drawn_and_sampled(name)))


def test_blanks_that_do_not_apply_stay_and_samples_have_the_tables_shares():
    for table in filled_drawn_and_sampled("smokers"):
        assert (table.cigarettes_per_day.isna() == (table.smoker == "no")).all() and table.systolic.notna().all()
        assert (table.smoker == "yes").mean() == pytest.approx(0.3, abs=0.04)
    frame, model = fit("smokers")
    assert all(end.cigarettes_per_day[frame.smoker == "no"].isna().all() for end in model.intervals(frame))
    assert set(model.sample(50, given={"cigarettes_per_day": 10}).smoker) == {"yes"}


def test_given_cells_are_honoured_or_refused_by_name():
    model = fit("clinic")[1]
    assert set(model.sample(300, given={"pregnant": "yes"}).sex) == {"female"}
    for given, message in [
        ({"age": 500}, "age is given as 500, but the table's values lie between 18 and 79"),
        ({"age": 40.5}, "age is given as 40.5"),
        ({"sex": "male", "pregnant": "yes"}, "sex=male, pregnant=yes and keep the rule 'pregnant = no if sex = male'"),
    ]:
        with pytest.raises(iwae.IwaeError, match=message):
            model.sample(5, given=given)


def test_values_that_span_orders_of_magnitude_keep_their_size():
    (frame, _), (filled, *_, rows) = fit("wide_range"), filled_drawn_and_sampled("wide_range")
    assert ((np.log10(filled.concentration) + filled.ph).abs() > 1).sum() == 0 and (rows.concentration > 0).all()
    assert stats.ks_2samp(rows.concentration, frame.concentration.dropna()).statistic < 0.06
    frame, model = fit("skewed-firms")
    filled = model.transform(frame)[frame.isna().any(axis=1)]
    assert (filled.revenue_k / filled.staff).between(40, 360).all()


def test_gross_errors_stand_out_in_the_fitted_file():
    frame, model = fit("gross-errors")
    found, grams, swapped = model.explain(frame), [17, 58, 96, 133, 171], [29, 71, 110, 149, 188]
    assert set(found.score.nlargest(10).index) == {*grams, *swapped} and found.score[grams + swapped].min() > 3
    expected = found.odd_cells[grams].str.extract(r"weight_kg: \S+ expected ([\d.]+)")[0].astype(float)
    assert expected.between(50, 100).all() and found.odd_cells[swapped].str.contains("stolic").all()


def test_copies_of_a_wrong_row_do_not_make_it_usual():
    frame, model = fit("repeated_error")
    assert set(range(300, 305)) <= set(model.explain(frame).score.nlargest(15).index)


def test_a_departure_from_a_constant_is_odd():
    found = fit("steady")[1].explain(pd.read_csv(FIXTURES / "tables/steady_new.csv"))
    assert found.odd_cells.tolist() == ["", "volts: 9000, expected 230", "state: fault, expected ok"]
    assert (found.score > 3).tolist() == [False, True, True]


@pytest.mark.usefixtures("brief_training")
def test_the_commands_print_change_and_store_rules(command, said):
    frame = pd.read_csv(FIXTURES / "tables/rule-sum.csv").dropna().reset_index(drop=True)
    frame.loc[5, "total"] += 0.5
    frame.to_csv("orders.csv", index=False)
    command("score", "orders.csv", "--rule", "shipping <= 41", "--save-model", "model.safetensors")
    assert "The table's rules:\n  total = goods + shipping\n  shipping <= 41" in said
    scores = pd.read_csv("scores.csv")
    assert scores.score[5] > 3 and scores.odd_cells[5].startswith("breaks total = goods + shipping")
    assert "shipping <= 41" in command("sample", "model.safetensors", "--given", "shipping=42", fails=True)
    command("sample", "model.safetensors", "--no-rule", "total")
    rows = pd.read_csv("samples.csv")
    assert ((rows.goods + rows.shipping - rows.total).abs() > 0.01).mean() > 0.9


def test_each_columns_error_is_printed_and_reported(command, said):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(50, 10, 2400).round(1), "noise": rng.normal(0, 2, 2400).round(2)})
    frame = frame.assign(
        weight=(frame["size"] + rng.normal(0, 3, 2400)).round(1), note=[f"a note {n}" for n in range(2400)]
    )
    frame.loc[2300:, ["noise", "weight", "note"]] = None  # only beyond the first 2,000 rows
    frame.to_csv("rows.csv", index=False)
    command("impute", "rows.csv", "--save-model", "model.safetensors")
    (printed,) = [message for message in said if message.startswith("Errors on cells")]
    ours, plain = map(float, re.search(r"weight +([\d.]+) +([\d.]+)\n?", printed).groups())
    assert 2.8 < ours < 5.5 and plain == pytest.approx(10.4, rel=0.15)
    assert re.findall(r"(\w+) .*no better than its mean", printed) == ["noise"]
    command("report", "model.safetensors", "--data", "rows.csv", "--samples", 5)
    page = Path("report.html").read_text()
    assert "have gaps, in all 2,400 rows" in page and "no better than its mean" in page
    assert iwae.load("model.safetensors").model.schema.table[3].gap_share == pytest.approx(100 / 2400)


def test_draws_recover_a_slope_whose_predictor_is_missing_with_the_outcome():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 4)).round(3), columns=list("abcd"))
    frame["y"] = (0.3 * frame.a + frame.b + rng.normal(size=600)).round(3)
    shown = frame.assign(a=frame.a.mask(rng.logistic(size=600) < frame.y))

    def slope_and_mean(table):
        return np.linalg.lstsq(table[["a", "b"]].assign(one=1), table.y, rcond=None)[0][0], table.a.mean()

    each = np.array(list(map(slope_and_mean, iwae.TableModel().fit(shown).draws(shown, 30))))
    # Between draws, a mean varies by the gaps' own noise, 0.028, and by that of the fitted model as well.
    assert (np.abs(each.mean(0) - slope_and_mean(frame)) < 2.5 * each.std(0)).all() and 0.04 < each.std(0)[1] < 0.11


def test_gross_errors_stand_out_among_many_other_columns():
    rng = np.random.default_rng(0)
    size = rng.normal(size=600)
    frame = pd.DataFrame({f"kind{n}": rng.choice(list("abcdefghijkl"), 600) for n in range(6)})
    frame[["length", "width", "dose"]] = np.exp([4, 3, 1] + 0.2 * size[:, None] + rng.normal(0, 0.05, (600, 3))).round(
        2
    )
    frame.loc[:5, "dose"] *= 1000
    frame.loc[6:11, "length"] = (frame.length[6:12] / 100).round(2)
    frame.loc[12:17, ["length", "width"]] = frame.loc[12:17, ["width", "length"]].to_numpy()
    found = iwae.TableModel(epochs=30).fit(frame).explain(frame)
    assert found.score[:18].min() > max(3, found.score[18:].max())
    assert found.odd_cells[:18].str.match("dose|length|width").all() and found.odd_cells[:6].str.match("dose").all()


def test_the_later_of_two_dates_is_compared_with_its_own_mean(command, said):
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 300, 400), "D")
    frame = pd.DataFrame({"ordered": ordered, "shipped": ordered + pd.to_timedelta(rng.integers(1, 9, 400), "D")})
    frame.assign(shipped=frame.shipped[20:], weight=rng.normal(9, 1, 400).round(2)).to_csv("rows.csv", index=False)
    command("impute", "rows.csv")
    (printed,) = [message for message in said if message.startswith("Errors on cells")]
    plain = int(re.search(r"shipped .* (\d+) days$", printed, re.MULTILINE)[1])
    assert plain == pytest.approx(frame.shipped.std().days, rel=0.25) and "better" not in printed
