"""A text file comes back byte for byte, but for its gaps."""

import csv
import gzip
import io
import re
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import iwae
from iwae.sheets.grid import Fill
from iwae.sheets.numbers import parse_numbers
from iwae.sheets.text import TextGrid
from tests.sheets.conftest import TABLES, rows_of

PRICE = r"\d+\.\d\d"
# By file: the columns whose gaps are filled, with the form of a filled cell, and words of the summary.
CASES = {
    "unix-line-ends.csv": ({"cost": PRICE}, ""),
    "tick-box.csv": ({"cost": PRICE}, "fragile: 49 empty cells, because it holds one value"),
    "region-na.csv": ({"cost": PRICE}, "region: 19 cells with 'NA'.*na_values"),
    "lab-not-detected.csv": ({"hardness": r"\d+\.\d"}, "lead_ug_l: 8 cells with 'n.d.', 'none'"),
    "zip-codes.csv": ({"zip": r"0\d{4}", "cost": PRICE}, ""),
    "dates-yyyymmdd.csv": ({"shipped": r"20\d{6}", "cost": PRICE}, ""),
    "compact_dates.csv": ({"sold_date": r"20\d{6}"}, ""),
    "one_old_date.csv": ({"built": r"\d{4}-\d\d-\d\d"}, ""),
    "prices-in-pounds-cp1252.csv": ({"cost": f"£{PRICE}"}, "read as cp1252"),
    "prices-in-euros-cp1252.csv": ({"cost": f"€{PRICE}"}, "read as cp1252"),
    "polish-towns-cp1250.csv": ({"cost": PRICE}, "read as cp1250"),
    "phones-plus-44.csv": ({"cost": PRICE}, ""),
    "row-starts-with-hash.csv": ({"cost": PRICE}, "first row 14"),
    "long-ids.csv": ({"cost": PRICE}, ""),
    "total-row.csv": ({"cost": PRICE}, "1 row of totals, first row 62"),
    "world-bank-style.csv": ({"2010": r"\d+"}, "header is in row 5"),
    "qualtrics-style.csv": ({"Q1": r"\d\d"}, "2 rows of headings"),
    "google-forms-style.csv": ({"How old are you?": r"\d\d"}, "'about 10', '5-6'"),
    "eurostat-style.tsv": ({"2020": r"\d+\.\d "}, ""),
}


@pytest.mark.parametrize("name", CASES)
def test_only_the_gaps_change(impute, said, name):
    forms, summary = CASES[name]
    encoding, separator = (re.findall(r"cp\d+", name) or ["utf-8"])[0], "\t" if name.endswith("tsv") else ","
    changes = impute(TABLES / name, encoding=encoding)
    before, after = (
        path.read_bytes().decode(encoding).split("\n") for path in (TABLES / name, Path(f"out{name[-4:]}"))
    )
    header = [cell.strip() for cell in before[4 if "world" in name else 0].split(separator)]
    found = []
    for number, (old_line, new_line) in enumerate(zip(before, after, strict=True), start=1):
        assert old_line.endswith("\r") == new_line.endswith("\r")
        pairs = zip(*(line.removesuffix("\r").split(separator) for line in (old_line, new_line)), strict=True)
        for column, (old, new) in zip(header, pairs, strict=False):
            if old.strip() in ("", ":") and column in forms and old_line.strip():
                assert re.fullmatch(forms[column], new)
                found.append((number, column, old.strip(), new.strip()))
            else:
                assert old == new
    assert found == changes != []
    assert re.search(summary, "\n".join(said))


@pytest.mark.parametrize("options", [(), ("--read", "types.zip=category")])
def test_a_filled_code_exists(impute, options):
    codes = {row[0] for row in rows_of(TABLES / "zip-codes.csv")}
    changes = impute(TABLES / "zip-codes.csv", "--draws", 1, "--columns", "zip", *options)
    assert len(changes) == 12 and {row[0] for name in ("out.csv", "out_1.csv") for row in rows_of(name)} <= codes - {""}


@pytest.mark.parametrize("name", ["dates-yyyymmdd.csv", "compact_dates.csv"])
def test_a_filled_date_exists(impute, name):
    dates = [datetime.strptime(new, "%Y%m%d") for _, column, _, new in impute(TABLES / name) if column != "cost"]
    assert len(dates) >= 15 and all(2019 < date.year < 2026 for date in dates)


def test_codes_for_missing_values_are_asked_about(command, impute):
    message = command("impute", TABLES / "sentinels.csv", fails=True)
    assert re.search(r"row 3, .*14 cells hold -200.*na_values(.|\n)*11 cells hold -99", message)
    changes = impute(TABLES / "sentinels.csv", "--read", "na_values=[-200,-99]")
    assert sum(old in ("-200", "-99") and float(new) > 0 for *_, old, new in changes) == 25


def test_the_options_in_the_summary_fill_what_was_left(impute):
    assert sum(new == "x" for *_, new in impute(TABLES / "tick-box.csv", "--read", "types.fragile=constant")) == 49
    assert sum(old == "NA" for *_, old, _ in impute(TABLES / "region-na.csv", "--read", "na_values=NA")) == 19


def test_no_sample_is_a_total_or_a_header(command, brief_training):
    command("sample", TABLES / "total-row.csv", "--count", 500)
    rows = pd.read_csv("samples.csv")
    assert "Total" not in set(rows["depot"]) and rows["weight_kg"].max() < 31
    command("sample", TABLES / "world-bank-style.csv", "--count", 200)
    assert pd.read_csv("samples.csv")["1990"].min() > 10**5


@pytest.mark.parametrize("out", ["out.xlsx", "out.parquet", "out.tsv"])
def test_ids_keep_their_digits_in_another_format(impute, out):
    impute(TABLES / "long-ids.csv", out=out)
    read = {"xlsx": pd.read_excel, "parquet": lambda path, dtype: pd.read_parquet(path), "tsv": pd.read_table}
    filled, original = read[out[4:]](out, dtype=object), pd.read_csv(TABLES / "long-ids.csv", dtype=str)
    for name in ("tracking_no", "customer_no"):
        assert filled[name].tolist() == original[name].tolist()
    assert filled["weight_kg"].astype(float).tolist() == original["weight_kg"].astype(float).tolist()
    assert filled["cost"].notna().all()


def test_only_the_named_columns_are_filled(command, impute):
    rows = pd.read_csv(TABLES / "patients.csv")
    rows.mask(np.random.default_rng(0).random(rows.shape) < 0.1).to_csv("rows.csv", index=False)
    assert {column for _, column, *_ in impute("rows.csv", "--columns", "Glucose,bill")} == {"glucose", "bill"}
    assert "Did you mean 'glucose'" in command("impute", "rows.csv", "--columns", "glucos", fails=True)
    assert "names or contact details" in command("impute", "rows.csv", "--columns", "email", fails=True)
    assert "also an input" in command("impute", "rows.csv", "--changes", "rows.csv", fails=True)
    assert "both" in command("impute", "rows.csv", "--changes", "filled.csv", fails=True)


def test_only_text_that_a_spreadsheet_would_run_is_guarded(impute):
    runnable = ["=1+1", "=HYPERLINK(A1)", "@SUM(1)", "+A1", "-2+cmd|' /C x'!A0", "-SUM(1)"]
    harmless = ["+44 7700 900867", "+1 (555) 010-0100", "-", "- item (a)", "@ann12", "=", "-5", "a=B1"]
    notes = (runnable + harmless) * 2
    pd.DataFrame({"=A1": notes, "x": np.arange(28) / 4}).to_csv("rows.csv", index=False)
    impute("rows.csv")
    assert [row[0] for row in rows_of("out.csv")] == ["'=A1", *(["'" + cell for cell in runnable] + harmless) * 2]


@pytest.mark.parametrize("name", ["rows.txt", "rows.data", "rows.csv.gz"])
def test_other_endings_come_back_too(impute, name):
    lines = [f"{row / 4:8.2f}  {'NA' if row == 7 else row * 3 % 17:>4}\n" for row in range(30)]
    packed = gzip.compress if name.endswith("gz") else bytes
    Path(name).write_bytes(packed("".join(lines).encode()))
    ((row, column, _, new),) = impute(name, out=f"out_{name}")
    content = (gzip.decompress if name.endswith("gz") else bytes)(Path(f"out_{name}").read_bytes())
    written = content.decode().splitlines(keepends=True)
    assert (row, column, written.pop(7).split()) == (8, "2", ["1.75", new]) and written == lines[:7] + lines[8:]


def test_scores_join_the_rows_as_they_were(command, brief_training):
    for name in ("qualtrics-style.csv", "total-row.csv"):
        command("score", TABLES / name, "--save-model", "model.safetensors")
        command("score", TABLES / name, "--model", "model.safetensors")  # an earlier output is no training data
        before, after = (Path(path).read_bytes().split(b"\r\n") for path in (TABLES / name, "scores.csv"))
        assert all(new.startswith(old) for old, new in zip(before, after, strict=True))
        assert len(set(map(len, rows_of("scores.csv")))) == 1
    assert rows_of("scores.csv")[0][-2:] == ["score", "odd_cells"] and rows_of("scores.csv")[-1][-2:] == ["", ""]


def test_a_character_with_two_codes_keeps_its_own():
    content = "名前,x\n".encode("cp932") + b"\xfb\xfc\x8b\xb4,\n\xee\xe0\x8b\xb4,2\n"
    grid, file = TextGrid(content, Path("t.csv"), "cp932", None), io.BytesIO()
    grid.write(file, {1: Fill(np.array([1]), ["1"])}, {})
    assert file.getvalue() == content.replace(b",\n", b",1\n")


@pytest.mark.parametrize("seed", range(40))
def test_cells_are_split_and_patched_as_the_csv_module_reads_them(seed):
    rng = np.random.default_rng(seed)
    separator, end = rng.choice(list(",;\t|")), rng.choice(["\n", "\r\n", "\r"])
    pieces = ["a", "é", "1", '"', separator, "\n", "\r\n", " x", "字"]
    rows = [[f"{n}", *("".join(rng.choice(pieces, rng.integers(4))).strip() for _ in range(3))] for n in range(20)]
    text = io.StringIO()
    for row in rows:
        csv.writer(text, delimiter=separator, quoting=int(rng.integers(2))).writerow(row)
        text.seek(text.tell() - 2), text.truncate(), text.write(end)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "gb18030"])
    grid = TextGrid(text.getvalue()[: -len(end) if seed % 2 else None].encode(encoding), Path("t.csv"), encoding, None)
    assert [grid.row(row) for row in range(20)] == rows
    column, chosen, file = int(rng.integers(4)), np.flatnonzero(rng.random(20) < 0.4), io.BytesIO()
    for row in chosen:
        rows[row][column] = f'n{separator}"w'
    grid.write(file, {column: Fill(chosen, [rows[row][column] for row in chosen])}, {})
    written = csv.reader(io.StringIO(file.getvalue().decode(encoding), newline=""), delimiter=separator)
    assert [[cell.strip() for cell in row] for row in written] == rows


def test_decimals_that_look_like_months_are_numbers():
    prices = [f"{1990 + n}.{n % 12 + 1:02}" for n in range(30)]
    data = iwae.load_dataset(pd.DataFrame({"price": prices, "x": range(30)}), likelihood="mixed")
    assert data.schema.table[0].kind == "positive"


def test_a_spreadsheets_error_is_no_class():
    rooms = ["#DIV/0!" if n % 8 == 0 else str(n % 4) for n in range(40)]
    data = iwae.load_dataset(pd.DataFrame({"rooms": rooms, "x": range(40)}), likelihood="mixed")
    assert data.schema.table[0].levels == ("0", "1", "2", "3")


def test_a_row_of_units_that_holds_only_dashes_is_no_example(impute):
    header, *rows = (TABLES / "parcels.csv").read_text().splitlines()
    Path("units.csv").write_text("\n".join([header, "-,,-", *rows]))
    assert min(row for row, *_ in impute("units.csv")) > 2


UNLIKE_UNITS = [("mW", "MW"), ("m", "M"), ("m", "ms"), ("GB", "Gb"), ("MBps", "Mbps"), ("MB/s", "Mb/s"), ("mg", "Mg")]


@pytest.mark.parametrize(
    "units", [("days", "day", "Days"), ("kg", "Kg", "KGS"), ("lb", "lbs", "LB"), ("k", "K", "k"), ("usd", "USD", "Usd")]
)
def test_a_unit_is_the_same_in_the_plural_and_in_capitals(units):
    cells = [f"{number} {unit}" for number, unit in zip((12, 1, 30), units, strict=True)]
    assert parse_numbers(pa.array(cells), ".").values.tolist() == [12, 1, 30]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.2k", "35k", "7k", "950", "0"], [1.2, 35, 7, np.nan, 0]),
        (["£2.50", "£4", "45 p"], [2.5, 4, np.nan]),
        (["28 m", "12 m", "3 bn"], [28, 12, np.nan]),
        (["28", "12 p", "3 be"], [28, 12, 3]),
        *(([f"5 {own}", f"7 {own}", f"3 {other}"], [5, 7, np.nan]) for own, other in UNLIKE_UNITS),
    ],
)
def test_a_number_of_another_size_is_not_read_in_the_columns_unit(cells, values):
    np.testing.assert_equal(parse_numbers(pa.array(cells), ".").values, values)
