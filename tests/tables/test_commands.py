import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import iwae
from tests.helpers import table

pytestmark = pytest.mark.xdist_group("tables")


@pytest.fixture
def model(command, fitted):
    iwae.save(fitted.run_, "model.safetensors")
    return "--model", "model.safetensors"


def test_a_messy_file_comes_back_as_it_was_typed(command):
    lines = ["Sales 2024", "", "code;paid;share;ok;day;who"]
    for row in range(30):
        paid, share = "n/a" if row == 4 else f"€1.{200 + 7 * row},50", "-" if row == 5 else f"{row % 17},5%"
        ok, day = "?" if row == 6 else ["ja", "nein"][row % 2], "" if row == 7 else f"{row % 28 + 1:02}.03.2024"
        lines.append(";".join([f"A{row:03}", paid, share, ok, day, ["=1+1", "<b>", "Jürgen"][row % 3]]))
    Path("sales.csv").write_text("\r\n".join(lines), "utf-16")
    assert command("impute", "sales.csv", "--intervals", 0.9, "--draws", 2, "--json")["filled_cells"] == 4 + 10
    typed = np.char.replace(np.array([line.split(";") for line in lines[2:]]), "=1+1", "'=1+1")
    for name in ("filled", "filled_low", "filled_high", "filled_1", "filled_2"):
        title, empty, *rows = Path(f"{name}.csv").read_text("utf-16").splitlines()
        filled = np.array(list(csv.reader(rows, delimiter=";")))
        assert [title, empty] == lines[:2]
        assert np.argwhere(filled != typed).tolist() == [[5, 1], [6, 2], [7, 3], [8, 4]]
        assert (filled[5, 1][0], filled[6, 2][-3], filled[6, 2][-1], filled[8, 4][2:]) == ("€", ",", "%", ".03.2024")


@pytest.mark.parametrize("out", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("kind", ["csv", "xlsx", "parquet"])
def test_every_format_gives_the_estimators_numbers(command, model, fitted, gappy, kind, out):
    rows = gappy[:40].assign(note="=1+1")
    options = (
        {"engine": "xlsxwriter", "engine_kwargs": {"options": {"strings_to_formulas": False}}} if kind == "xlsx" else {}
    )
    getattr(rows, f"to_{kind.replace('xlsx', 'excel')}")(f"rows.{kind}", index=False, **options)
    read = {
        "csv": pd.read_csv,
        "xlsx": lambda path: pd.read_excel(path, engine="calamine"),
        "parquet": pd.read_parquet,
    }[out]
    command("impute", f"rows.{kind}", *model, "--out", f"filled.{out}")
    filled, expected = read(f"filled.{out}"), fitted.transform(rows)
    for name in ("order_id", "items", "price", "region", "by_sea", "stars", "shop"):
        assert filled[name].tolist() == expected[name].tolist(), name
    assert pd.to_datetime(filled["sent"]).tolist() == expected["sent"].tolist()
    assert set(filled["note"]) == {"'=1+1" if out == "csv" else "=1+1"}
    command("score", f"rows.{kind}", *model, "--out", f"scores.{out}")
    scores = read(f"scores.{out}")
    assert list(scores) == [*rows, "score", "odd_cells"]
    np.testing.assert_allclose(scores["score"], -fitted.score_samples(rows), atol=1e-3)


def test_sampling_from_a_model(command, model, gappy):
    printed = command("sample", model[1], "--count", 20, "--given", "region=west", "--out", "rows.xlsx")
    rows = pd.read_excel("rows.xlsx", engine="calamine")
    assert "copies_share" in printed and list(rows) == list(gappy) and set(rows["region"]) == {"west"}
    assert "".join(dtype.kind for dtype in rows.dtypes[["items", "price", "by_sea", "placed"]]) == "ifbM"


@pytest.mark.parametrize("typed", [False, True])
def test_a_model_from_train_does_the_jobs_and_gets_a_tables_report(command, typed):
    rows = pd.DataFrame(table(), columns=["<b>", *"bcde"]).assign(**{"kind": ["x", "y"] * 120} if typed else {})
    rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1).to_csv("rows.csv", index=False)
    command("train", "--data", "rows.csv", "--epochs", 8, "--latent", 3, "--hidden", 16)
    command("impute", "rows.csv", "--model", "run")
    errors = (pd.read_csv("filled.csv")[list("bcde")] - rows[list("bcde")]).std() / rows[list("bcde")].std()
    assert errors.mean() < 0.2  # the columns' means would give 0.32
    command("score", "rows.csv", "--model", "run")
    assert "copies_share" in command("sample", "run", "--data", "rows.csv", "--given", "b=7")
    assert set(pd.read_csv("samples.csv")["b"]) == {7}
    command("report", "run", "--data", "rows.csv", "--samples", 5)
    page = Path("report.html").read_text()
    assert all(words in page for words in ("The oddest rows", "Rank correlations", "have gaps", "<dt>&lt;b&gt;"))
    command("encode", "run", "--data", "rows.csv", "--active-only")
    assert (pd.read_csv("codes.csv").filter(like="h1").var() >= 0.01).all()


def test_a_report_on_the_training_rows_says_so(command):
    pd.DataFrame(table(40), columns=list("abcde")).to_csv("rows.csv", index=False)
    command("impute", "rows.csv", "--save-model", "model.safetensors")
    command("report", "model.safetensors", "--data", "rows.csv", "--samples", 5)
    page = Path("report.html").read_text()
    assert "flatters the model" in page and "test NLL" not in page and "has not seen" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("impute rows.csv --out rows.csv", "also an input"),
        ("impute rows_1.csv --out rows.csv --draws 2", "also an input"),
        ("score rows.csv --out scores.png", ".xlsx"),
        ("sample rows.csv --out rows.csv", "also an input"),
        ("sample model.safetensors --given colour=red", "should be one of items"),
        ("impute absent.csv", "no file"),
        ("impute rows.csv --read types.items=cuont", "Did you mean count"),
    ],
)
def test_bad_input(command, model, gappy, arguments, message):
    for name in ("rows.csv", "rows_1.csv"):
        gappy.to_csv(name, index=False)
    assert message in command(*arguments.split(), fails=True)
