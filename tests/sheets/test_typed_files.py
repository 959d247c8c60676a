"""Workbooks and Parquet files come back with their sheets, formulas, formats and types."""

import datetime as dt
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests.sheets.conftest import TABLES, rows_of


def cells_of(path):
    return {
        (sheet.title, cell.coordinate): (cell.value, cell.number_format)
        for sheet in openpyxl.load_workbook(path)
        for row in sheet.iter_rows()
        for cell in row
    }


def changed_cells(source, out):
    """Also checks that every other part of the file, and all of a sheet but its cells, is as it was."""
    with zipfile.ZipFile(source) as before, zipfile.ZipFile(out) as after:
        assert before.namelist() == after.namelist()
        for name in before.namelist():
            outside = rb"(?s)<sheetData>.*</sheetData>|<calcPr[^>]*>|<dimension[^>]*>"
            assert re.sub(outside, b"", before.read(name)) == re.sub(outside, b"", after.read(name))
    old, new = cells_of(source), cells_of(out)
    return {place: cell for place, cell in new.items() if cell != old.get(place, (None, "General"))}


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("sheets-formulas-formats", {"cost"}),
        ("merged-cells", {"cost"}),
        ("division-by-zero", {"cost"}),
        ("dates-open-ended", {"cost", "valid_to"}),
    ],
)
def test_a_workbook_changes_only_in_its_gaps(impute, name, columns):
    changes = impute(source := TABLES / f"{name}.xlsx")
    changed, old = changed_cells(source, "out.xlsx"), cells_of(source)
    assert {column for _, column, *_ in changes} == columns and len(changed) == len(changes) >= 3
    for (sheet, address), (value, form) in changed.items():
        neighbour, usual_form = old[sheet, f"{address[0]}2"]
        assert old[sheet, address][0] is None and form == usual_form
        assert 2019 < value.year < 2026 if isinstance(neighbour, dt.datetime) else 0 < value < 60


@pytest.mark.parametrize("options", [{}, {"date_1904": True, "constant_memory": True}])
def test_a_workbook_with_a_chart_notes_and_a_formula_that_reads_a_gap(command, impute, options):
    with xlsxwriter.Workbook("book.xlsx", options) as book:
        book.add_worksheet("Read me").write(0, 0, "Notes")
        sheet, day = book.add_worksheet("Data"), book.add_format({"num_format": "dd.mm.yyyy"})
        sheet.merge_range("B2:F2", "Orders")
        sheet.write_row("B4", ["day", "count", "twice", "kind", "paid"])
        for n in range(40):
            if n != 3:
                sheet.write_datetime(n + 4, 1, dt.date(2024, 1, 1) + dt.timedelta(n), day)
                sheet.write(n + 4, 2, 100 + n)
            sheet.write_formula(n + 4, 3, f"=2*C{n + 5}", None, 0 if n == 3 else "-" if n == 5 else 200 + 2 * n)
            if n != 7:
                sheet.write_row(n + 4, 4, [["<a>", "b & c"][n % 2], n % 3 == 0])
        sheet.write_row("B45", ["Total", "=SUM(C5:C44)"])
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$C$5:$C$44"})
        sheet.insert_chart("J2", chart)
    impute("book.xlsx", "--save-model", "model.safetensors")
    changed = {address: value for (_, address), (value, _) in changed_cells("book.xlsx", "out.xlsx").items()}
    assert sorted(changed) == ["B8", "C8", "E12", "F12"] and changed["B8"].year == 2024 and 100 <= changed["C8"] < 140
    assert changed["E12"] in ("<a>", "b & c") and isinstance(changed["F12"], bool)
    command("sample", "model.safetensors", "--count", 200)
    assert min(int(row[2]) for row in rows_of("samples.csv")[1:]) >= 200  # the 0 that the gap caused was not learnt
    command("score", "book.xlsx", "--model", "model.safetensors", "--out", "scores.xlsx")
    scored = {address: value for (_, address), (value, _) in changed_cells("book.xlsx", "scores.xlsx").items()}
    assert (scored["G4"], scored["H4"]) == ("score", "odd_cells") and scored["G44"] > 0 and "G45" not in scored


def test_cells_without_addresses_and_with_a_prefix(impute):
    with zipfile.ZipFile(TABLES / "sheets-formulas-formats.xlsx") as source, zipfile.ZipFile("book.xlsx", "w") as book:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("sheet1.xml"):
                content = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", re.sub(rb' r="\w+"', b"", content))
                content = content.replace(b"xmlns=", b"xmlns:x=")
            book.writestr(name, content)
    assert impute("book.xlsx", out="other.xlsx") == impute(TABLES / "sheets-formulas-formats.xlsx")
    assert cells_of("other.xlsx") == cells_of("out.xlsx")


def changed_values(source, out):
    before, after = pq.read_table(source), pq.read_table(out)
    assert before.schema.equals(after.schema, check_metadata=True)
    pairs = {name: zip(before[name].to_pylist(), after[name].to_pylist(), strict=True) for name in before.column_names}
    return [(name, old, new) for name in pairs for old, new in pairs[name] if old != new]


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("big-integers", {"cost"}),
        ("list-column", {"cost"}),
        ("decimal-column", {"cost", "price"}),
        ("dates-before-1677", {"cost", "printed"}),
    ],
)
def test_a_parquet_file_changes_only_in_its_gaps(impute, name, columns):
    changes = impute(source := TABLES / f"{name}.parquet")
    changed = changed_values(source, "out.parquet")
    assert {name for name, *_ in changed} == columns and len(changed) == len(changes)
    assert all(old is None and (name != "printed" or 1500 < new.year < 1700) for name, old, new in changed)
    assert pq.read_table("out.parquet")["cost"].null_count == 0


def test_every_arrow_type_is_filled_in_its_own_type(impute):
    start = dt.datetime(2024, 3, 20)
    columns = {
        "small": (pa.uint8(), lambda n: n * 3),
        "single": (pa.float32(), lambda n: n / 8),
        "price": (pa.decimal128(9, 3), lambda n: Decimal(n) / 4),
        "day": (pa.date32(), lambda n: start.date() + dt.timedelta(n)),
        "zoned": (pa.timestamp("ms", "Europe/Berlin"), lambda n: start + dt.timedelta(hours=7 * n * n % 997)),
        "clock": (pa.time32("ms"), lambda n: dt.time(n % 24, n)),
        "wait": (pa.duration("s"), lambda n: dt.timedelta(minutes=n)),
        "kind": (pa.dictionary(pa.int32(), pa.string()), lambda n: "abc"[n % 3]),
        "word": (pa.large_string(), lambda n: "xy"[n % 2]),
        "flag": (pa.bool_(), lambda n: n % 2 == 0),
    }
    arrays = {
        name: pa.array([None if n == gap else make(n) for n in range(40)], kind)
        for gap, (name, (kind, make)) in enumerate(columns.items())
    }
    others = {"pair": pa.array([{"a": 1}, None] * 20), "raw": pa.array([b"\xff", None] * 20), "none": pa.nulls(40)}
    pq.write_table(pa.table(arrays | others, metadata={"from": "a test"}), "rows.parquet", compression="zstd")
    impute("rows.parquet")
    assert [(name, old) for name, old, _ in changed_values("rows.parquet", "out.parquet")] == [
        (n, None) for n in arrays
    ]
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"
    for out in ("out.csv", "out.xlsx"):
        impute("rows.parquet", out=out)
    assert rows_of("out.csv")[21][:4] == ["60", "2.5", "5.000", "2024-04-09"] and Path("out.xlsx").exists()
