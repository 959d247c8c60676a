"""Random tables with odd cells, in every format: each gap gets a value that its column could hold, and no more."""

import csv
import datetime as dt
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import iwae
from tests.sheets.test_typed_files import changed_cells, changed_values

ROWS = 48


def when(rng, form):
    return (dt.datetime(2021, 1, 1) + dt.timedelta(minutes=int(rng.integers(2 * 10**6)))).strftime(form)


# By name: how a cell is made, the form of a filled cell (None if gaps stay), marks for a gap, and cells that must stay.
COLUMNS = {
    "size": (
        lambda rng: f"{rng.normal(0, 9):.2f}",
        r"-?\d+\.\d\d",
        ["NA", "?", "-", "null"],
        ["<0.5", "#DIV/0!", "n.d."],
    ),
    "count": (lambda rng: str(rng.integers(20, 900)), r"\d+", ["N/A", ".", ":"], ["about 10", "5-6", "12 p", "inf"]),
    "price": (lambda rng: f"£{rng.uniform(1000, 9000):,.2f}", r"£\d,\d{3}\.\d\d", ["NaN"], ["free"]),
    "share": (lambda rng: f"{rng.uniform(0, 99):.1f} %", r"\d+\.\d %", [], ["0.07"]),
    "fans": (lambda rng: f"{rng.uniform(1, 99):.1f}k", r"\d+\.\dk", [], ["950", "2.1M"]),
    "mass": (lambda rng: f"{rng.integers(20, 99)} kg", r"\d\d kg", [], ["3 lb"]),
    "day": (lambda rng: when(rng, "%d.%m.%Y"), r"\d\d\.\d\d\.202\d", ["NA"], ["31.12.9999", "31.02.2022", "soon"]),
    "seen": (lambda rng: when(rng, "%Y-%m-%dT%H:%M:%S.000+02:00"), r"202\d-.{5}T.{8}\.000\+02:00", [], ["never"]),
    "month": (lambda rng: when(rng, "%b %Y"), r"[A-Z][a-z]{2} 202\d", [], []),
    "quarter": (lambda rng: f"{rng.integers(2000, 2020)}-Q{rng.integers(1, 5)}", r"20[01]\d-Q[1-4]", [], []),
    "hours": (lambda rng: f"{rng.integers(10, 200)}:{rng.integers(60):02}", r"\d{2,3}:[0-5]\d", ["-"], ["7:75"]),
    "flag": (lambda rng: rng.choice(["p", "e", ""]), None, [], []),
    "zip": (lambda rng: rng.choice(["00501", "02134", "10001"]), "00501|02134|10001", ["?"], []),
    "town": (lambda rng: rng.choice(["Zürich", 'a "b", c', "None"]), 'Zürich|a "b", c|None|zürich', ["?"], ["zürich"]),
    "ticked": (lambda rng: rng.choice(["x", ""]), None, [], []),
    "phone": (lambda rng: f"+44 7700 9{rng.integers(10**4, 10**5)}", None, [], []),
    "tracking": (lambda rng: str(rng.integers(10**18, 9 * 10**18)), None, [], []),
    "remark": (lambda rng: f"line {rng.integers(10**6)}\nsecond; line", None, [], ["# x"]),
}


def random_table(seed):
    """The names, the rows, and the places of the gaps that must be filled."""
    rng = np.random.default_rng(seed)
    names = rng.permutation(["size", "count", *rng.choice(list(COLUMNS)[2:], 5, replace=False)]).tolist()
    rows, gaps = [[str(COLUMNS[name][0](rng)) for name in names] for _ in range(ROWS)], set()
    for column, name in enumerate(names):
        _, form, marks, odd = COLUMNS[name]
        for row, cell in zip(rng.permutation(ROWS).tolist(), ["", "", *marks, *odd], strict=False):
            rows[row][column] = cell
            gaps |= {(row, column)} if form and cell not in odd else set()
    return names, rows, gaps


def check(names, gaps, changed):
    assert set(changed) == gaps
    for (_, column), new in changed.items():
        assert re.fullmatch(COLUMNS[names[column]][1], new), (names[column], new)


@pytest.mark.parametrize("seed", range(12))
def test_text(impute, seed):
    (names, rows, gaps), rng = random_table(seed), np.random.default_rng(seed)
    separator, end = rng.choice(list(",\t|;")), rng.choice(["\n", "\r\n"])
    encoding, quoting = ["utf-8", "utf-8-sig", "utf-16", "cp1252"][seed % 4], int(rng.random() < 0.3)
    top = [["Report 7"], []] * (seed % 3 == 0)

    def content(cells):
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
        writer.writerows([*top, names, *cells, [], ["Source: our own count"]])
        return text.getvalue().encode(encoding)

    Path("rows.csv").write_bytes(content(rows))
    impute("rows.csv", encoding=encoding)
    written = io.StringIO(Path("out.csv").read_bytes().decode(encoding), newline="")
    filled = list(csv.reader(written, delimiter=separator))[len(top) + 1 : -2]
    check(names, gaps, {(r, c): new for r, row in enumerate(filled) for c, new in enumerate(row) if new != rows[r][c]})
    needs_quotes = "price" in names or "town" in names  # a filled cell is quoted if most of its neighbours are
    assert Path("out.csv").read_bytes() == content(filled) or (needs_quotes and not quoting)


@pytest.mark.parametrize("seed", range(12, 16))
def test_workbooks(impute, seed):
    names, rows, gaps = random_table(seed)
    with xlsxwriter.Workbook("rows.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([names, *rows]):
            for column, cell in enumerate(cells):
                is_number = names[column] == "count" and cell.isdigit()
                sheet.write(row, column, int(cell) if is_number else cell)
    impute("rows.xlsx")
    changed = changed_cells("rows.xlsx", "out.xlsx").items()
    check(names, gaps, {(int(at[1:]) - 2, ord(at[0]) - ord("A")): str(value) for (_, at), (value, _) in changed})


@pytest.mark.parametrize("seed", range(16, 20))
def test_parquet_files_frames_and_other_formats_agree(impute, seed):
    names, rows, gaps = random_table(seed)
    frame = pd.DataFrame(rows, columns=names).replace("", None)
    pq.write_table(pa.table(frame), "rows.parquet")
    changes = impute("rows.parquet")
    check(names, gaps, {(row - 1, names.index(name)): new for row, name, _, new in changes})
    assert sorted(new for *_, new in changed_values("rows.parquet", "out.parquet")) == sorted(c[3] for c in changes)
    filled = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(iwae.TableModel().fit(frame).transform(frame), filled)
    impute("rows.parquet", out="out.csv")
    assert pd.read_csv("out.csv", dtype=str, keep_default_na=False).equals(filled.fillna(""))
