import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import iwae
from iwae.models.guessing import ColumnGuesses
from tests.helpers import table
from tests.tables.conftest import orders, with_gaps

pytestmark = pytest.mark.xdist_group("tables")


def test_scikit_learns_checks(brief_training):
    results = check_estimator(iwae.TableModel(epochs=2), on_fail=None)
    assert len(results) > 30 and [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_in_a_pipeline_on_an_array():
    values = table(80)
    values[::7, 1] = np.nan
    pipeline = make_pipeline(iwae.TableModel(epochs=2), LinearRegression()).fit(values, values[:, 0])
    assert pipeline.score(values, values[:, 0]) > 0.999
    assert pipeline[0].transform(values).dtype == pipeline[0].sample(3).dtype == np.float32


def test_the_types(fitted):
    assert " ".join(fitted.types_.values()) == "id count positive real category binary ordinal time time text constant"


def test_gaps_are_filled_well_and_all_else_is_kept(fitted, gappy, whole):
    filled, gaps = fitted.transform(gappy), gappy.isna()
    pd.testing.assert_frame_equal(filled.mask(gaps), gappy)
    assert filled.columns[filled.isna().any()].tolist() == ["note"]
    told = gaps["price"] & ~gaps["items"]
    assert (filled["price"] - whole["price"])[told].std() < 7 < 50 < whole["price"].std()
    assert (filled["by_sea"] == whole["by_sea"])[~gaps["region"]].all()
    assert (filled["sent"] > filled["placed"]).all()
    assert (filled["placed"] - whole["placed"])[~gaps["sent"]].abs().max() < pd.Timedelta("1h")


def test_intervals_and_draws_cover_new_rows(fitted):
    truth = orders(1500, seed=5)
    shown, numbers = with_gaps(truth), ["items", "price", "change"]
    low, high = fitted.intervals(shown, level=0.8)
    inside = ((low[numbers] <= truth[numbers]) & (truth[numbers] <= high[numbers])).to_numpy(bool)
    assert inside[shown[numbers].isna()].mean() == pytest.approx(0.8, abs=0.1)
    assert inside[shown[numbers].notna()].all() and "region" not in low
    first, second = fitted.draws(shown, 2)
    pd.testing.assert_frame_equal(first.mask(shown.isna()), shown)
    assert (first["change"] - second["change"])[shown["change"].isna()].std() == pytest.approx(2**0.5, rel=0.25)


def test_odd_rows_are_found_with_their_cells(fitted, caplog):
    rows = orders(200, seed=6).reset_index(drop=True)
    rows.loc[3, ["items", "price"]] = 7, 430.0  # each is usual alone
    rows.loc[7, "region"] = "moon"
    rows.loc[9, "change"] = -1e30
    found = fitted.explain(rows)
    assert "holds 'moon', which training never saw" in caplog.text
    assert set(found["score"].nlargest(3).index) == {3, 7, 9} and np.isfinite(found["score"]).all()
    assert "price: " in found["odd_cells"][3] and found["odd_cells"][7].startswith("region: new, expected")
    np.testing.assert_allclose(fitted.score_samples(rows[::-1][:50]), -found["score"][::-1][:50], rtol=1e-4)


def test_an_odd_time_is_expected_soon_after_the_rows_own_earlier_one(fitted):
    row = orders(1, seed=8).assign(sent=lambda row: row["placed"] + pd.Timedelta("9h"))
    expected = re.search("sent: [^,]+, expected ([^;]+)", fitted.explain(row)["odd_cells"].item())[1]
    assert pd.Timedelta("5min") < pd.Timestamp(expected) - row["placed"].item() < pd.Timedelta("1h")


def test_a_score_does_not_depend_on_the_number_of_cells(fitted):
    rows = orders(600, seed=7)
    scores = [-fitted.score_samples(with_gaps(rows, share)) for share in (0, 0.25, 0.5)]
    assert np.ptp([np.median(each) for each in scores]) < 0.4
    assert all(0.03 < (each > np.quantile(scores, 0.9)).mean() < 0.2 for each in scores)


def test_samples_are_valid_and_keep_the_ties(fitted, gappy):
    rows = fitted.sample(4000)
    assert rows.dtypes.astype(str).to_dict() == gappy.dtypes.astype(str).to_dict()
    assert (rows["items"] >= 0).all() and (rows["sent"] > rows["placed"]).all() and rows["note"].isna().all()
    assert (rows["by_sea"] == (rows["region"] == "west")).mean() > 0.93 and rows["price"].corr(rows["items"]) > 0.9
    assert fitted.nearness_["copies_share"] == 0 < fitted.nearness_["nearest_distance"]
    given = fitted.sample(1000, given={"Region": "west", "items": 18})
    assert set(given["region"]) == {"west"} and given["by_sea"].mean() > 0.88  # a third, if unrelated
    assert given["price"].median() == pytest.approx(390, abs=30)
    with pytest.raises(iwae.IwaeError, match=r"sent is given as .* between 2024-01"):
        fitted.sample(1, given={"sent": pd.Timestamp("2031-01-01 10:00")})
    with pytest.raises(iwae.IwaeError, match="Did you mean west"):
        fitted.sample(1, given={"region": "wets"})


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [0.1, None, 0.7, -2.5, 0.3, 0.9]},
        {"a": ["x", None, "y", "z", "x", "y"] * 5, "b": [True, False] * 15},
        {"a": [1e20, None, 3e20, -2e20, 0, 5e19], "empty": [None] * 6, "same": 7, "big": 10**15 + np.arange(6) ** 2},
        {"when": pd.date_range("2024-01-13", periods=6, freq="5h", tz="Europe/Berlin").where(np.arange(6) != 1)},
        {"day": pd.Series(pd.date_range("2024-01-13", periods=6).date).mask(np.arange(6) == 1)},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_the_smallest_and_strangest_tables(columns):
    model = iwae.TableModel(epochs=2).fit(frame := pd.DataFrame(columns))
    for result in (model.transform(frame), model.draws(frame, 1)[0], model.sample(6)):
        assert result.dtypes.equals(frame.dtypes) and type(result.iloc[1, 0]) is type(frame.iloc[0, 0])
        assert result.iloc[:, 0].notna().all()
    assert np.isfinite(model.score_samples(frame)).all()


def test_a_few_new_rows_are_filled_as_well_as_among_many(fitted, whole):
    shown = whole.assign(price=whole["price"].mask(np.arange(len(whole)) < 30))
    alone, among_many = fitted.transform(shown[:30]), fitted.transform(shown)[:30]
    errors = [(filled["price"] - whole["price"][:30]).std() for filled in (alone, among_many)]
    assert errors[0] < 1.3 * errors[1] < 10


def test_one_columns_guess_equals_a_whole_pass_of_the_encoder(fitted):
    model = fitted.run_.model
    x, other = (model.sample(50, seed=seed, mean=False) for seed in (0, 1))
    with model.evaluating():
        guesses, rows = ColumnGuesses(model, x), torch.arange(0, 50, 2)
        for column in np.random.default_rng(0).permutation(x.shape[1]).tolist():
            whole = model.guess(x.index_fill(1, torch.tensor(column), torch.nan))
            expected = model.likelihood.cell_log_prob(whole, other[:, None])[rows, 0, column]
            found = guesses.likelihood(column).cell_log_prob(
                guesses.outputs(column, rows), other[rows, None, column, None]
            )
            torch.testing.assert_close(found.flatten(), expected, rtol=1e-3, atol=1e-2)
            guesses.change(column, other[rows, column], rows)
    assert torch.equal(x[rows], other[rows])
