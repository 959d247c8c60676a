from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import iwae
from iwae.data.inputs import model_input

DAY = 86400


@pytest.fixture
def read(tmp_path):
    def read(cells, encoding="utf-8", name="x", **options):
        """The column's type and values, beside a column that makes the table a typed one."""
        rows = [f'"{cell}",{"ab"[row % 2]}' for row, cell in enumerate(cells)]
        (path := tmp_path / "t.csv").write_text("\n".join([f"{name},other", *rows]), encoding)
        schema = iwae.load_dataset(path, validation_fraction=0, test_fraction=0, **options).schema
        return schema.table[0], model_input(path, schema).values[:, 0].double().numpy()

    return read


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ("$1,200|$15.50|-$3|($4)", "real", [1200, 15.5, -3, -4]),
        ("12%|7.5%|n.d.|30 %", "positive", [12, 7.5, np.nan, 30]),
        ("1,200|13,000|7|45,100|8,250|9,999|.", "count", [1200, 13000, 7, 45100, 8250, 9999, np.nan]),
        ("12.5 p|3.25|: |4.5 e|: c", "positive", [12.5, 3.25, np.nan, 4.5, np.nan]),
        ("12 kg|3.5 kg|7|2 lb|9 kg|1 kg", "positive", [12, 3.5, 7, np.nan, 9, 1]),
        ("2024-03-01 10:00+01:00|2024-03-01 10:00Z", "time", [0, 3600]),
        ("\uff11\uff12.\uff15|3|4.5", "positive", [12.5, 3, 4.5]),
        ("Mar 2024|Apr 2024", "time", [0, 31 * DAY]),
        ("1|2|5|1|2|5|1|2|5", "ordinal", [1, 2, 5] * 3),
        ("2024-03-01|2024-03-03|2024-03-02T12:00", "time", [0, 2 * DAY, 1.5 * DAY]),
        ("01/03/2024|13/03/2024|", "time", [0, 12 * DAY, np.nan]),
        ("3/1/24|3/13/24", "time", [0, 12 * DAY]),
        ("01.03.2024|02.03.2024", "time", [0, DAY]),
        ("Mar 1, 2024|Mar 3, 2024", "time", [0, 2 * DAY]),
        ("1000000000.5|1000000002|1000000001", "positive", [0, 1.5, 0.5]),
    ],
)
def test_cells_need_no_option(read, cells, kind, values):
    column, found = read(cells.split("|"))
    assert column.kind == kind
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ("Yes|no|YES|?", "binary", [1, 0, 1, np.nan]),
        ("none|some|all|NA|none", "category", [2, 3, 0, 1, 2]),
        ("caf\xe9|cafe\u0301|New York|New\xa0York|new  york", "binary", [0, 0, 1, 1, 1]),
        (">50K|>50K.|\uff1e50K|<=50K.", "binary", [1, 1, 1, 0]),
        ("1|2|3+", "category", [0, 1, 2]),
        ("007|12|30", "category", [2, 0, 1]),
        ("x||X", "tickbox", [1, 0, 1]),
    ],
)
def test_words_need_no_option(read, cells, kind, values):
    column, found = read(cells.split("|") * 5)
    assert column.kind == kind
    np.testing.assert_array_equal(found, values * 5)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("year", range(1980, 2020), "count"),
        ("day", range(1, 41), "count"),
        ("price index", range(100, 140), "count"),
        ("visit number", [1, 2, 3, 4] * 10, "ordinal"),
        ("phone calls", range(40), "count"),
        ("phone", ["yes", "no"] * 20, "binary"),
        ("staff", range(3, 123, 3), "count"),
        ("seconds", range(1_700_000_000, 1_700_000_040), "count"),
        ("product name", ["Oak Stool", "Pine Tray", "Cork Lamp", "Oak Shelf"] * 10, "category"),
        ("zip", [90210, 10001, 60601, 94103] * 10, "category"),
        ("x", ["North", *[""] * 9, "South", *[""] * 9] * 5, "text"),
        ("x", ["good", "", "too slow", "", "fine"] + [""] * 3, "text"),
        ("x", ["12/04/24 23:00:00"] * 9, "constant"),
        ("No.", range(1, 41), "id"),
        ("customerID", [7, 8, 9, 10] * 10, "id"),
        ("Order Number", range(5000, 5040), "id"),
        ("x", [f"PT-{n}" for n in range(365970, 365978)] * 5, "id"),
        ("x", [f"{n}@example.org" for n in "abcd"] * 10, "personal"),
        ("x", [f"(555) 010-01{n}" for n in range(10, 18)] * 5, "personal"),
        (
            "x",
            [f"{first} {last}" for first in ("Ada", "Émile") for last in ("O'Hara", "Li", "Ng", "Roy")] * 5,
            "personal",
        ),
        ("Last name", ["Li", "Ng"] * 20, "personal"),
        ("mobile", range(7700900001, 7700900041), "personal"),
    ],
)
def test_identifiers_are_told_from_information(read, name, cells, kind):
    assert read(list(cells), name=name)[0].kind == kind


def test_a_mark_among_words_is_a_gap_if_the_numbers_use_it_too(tmp_path):
    for region, levels in (("NA", ("EU", "US")), ('"NA"', ("EU", "NA", "US"))):  # R quotes only the word
        (tmp_path / "t.csv").write_text("region,x\n" + f"EU,1.5\nUS,NA\n{region},2.5\nEU,4\n" * 5)
        assert iwae.load_dataset(tmp_path / "t.csv").schema.table[0].levels == levels


@pytest.mark.parametrize(
    ("usual", "code", "is_refused"),
    [
        (range(18, 90), 999, True),
        (range(18, 90), -1, True),
        (range(0, 5000, 100), -99, True),
        (range(-20, 30), -99.9, True),
        ([1, 2, 3, 4, 5], 99, True),
        (range(18, 90), 99, False),
        (range(0, 40), -1, False),
        (range(0, 41310, 1000), 99999, False),
    ],
)
def test_a_repeated_far_value_may_be_a_code(read, usual, code, is_refused):
    with pytest.raises(iwae.IwaeError, match="na_values") if is_refused else nullcontext():
        assert code in read([*usual, code, code])[1]
    assert np.float32(code) in read([*usual, code, code], types={"x": "real"})[1]


@pytest.mark.parametrize(
    ("cells", "options", "kind", "values"),
    [
        ("1|-999|3|4", {"na_values": [-999]}, "count", [1, np.nan, 3, 4]),
        ("1|gone|3|4", {"na_values": "Gone"}, "count", [1, np.nan, 3, 4]),
        ("10|30|20", {"types": {"X": "category"}}, "category", [0, 2, 1]),
        ("L|S|M", {"types": {"x": ["S", "M", "L"]}}, "ordinal", [2, 0, 1]),
        ("01/02/2024|01/03/2024", {"types": {"x": "%d/%m/%Y"}}, "time", [0, 29 * DAY]),
    ],
)
def test_corrections(read, cells, options, kind, values):
    column, found = read(cells.split("|"), **options)
    assert column.kind == kind
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize(
    ("encoding", "name", "cells"),
    [("cp1251", "город", ["Казань", "Москва"]), ("gbk", "城市", ["上海", "北京"]), ("utf-8", "€", ["±", "é"])],
)
def test_encodings(read, encoding, name, cells):
    column, _ = read(cells * 20, encoding, name)
    assert (column.name, list(column.levels)) == (name, cells)


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1251", "Казань"), ("gbk", "上海北京"), ("utf-8", "é"), ("utf-16", "é")]
)
def test_letters_far_into_a_file_decide_its_encoding(read, encoding, word):
    column, _ = read(["plain"] * 30_000 + [word] * 20, encoding)
    assert set(column.levels) == {"plain", word}


def test_a_given_encoding_overrules(tmp_path):
    (tmp_path / "t.csv").write_text("Łódź,b\n1.5,2\n2.5,3\n4,1", "cp1250")
    assert iwae.load_dataset(tmp_path / "t.csv", encoding="cp1250").schema.columns == ("Łódź", "b")


def test_all_problems_come_in_one_message():
    frame = pd.DataFrame({"a": [1, 2, 3, -99, -99], "c": ["01/02/2024"] * 4 + ["03/04/2024"]})
    with pytest.raises(iwae.IwaeError, match=r"2 columns(.|\n)*-99(.|\n)*%m/%d/%Y or to %d/%m/%Y"):
        iwae.load_dataset(frame)


def test_a_table_of_words_alone_has_its_header_found(tmp_path):
    rows = "red,small\nblue,big\nred,big\nblue,small\n"
    for text, names in (("Title\ncolour,size\n" + rows, ("colour", "size")), (rows, None)):
        (tmp_path / "t.csv").write_text(text)
        data = iwae.load_dataset(tmp_path / "t.csv", validation_fraction=0, test_fraction=0)
        assert (data.schema.columns, len(data.train)) == (names, 4)


@pytest.mark.parametrize("header", ["a,b,c\n", ""])
def test_a_spreadsheets_error_in_the_first_cell_is_no_comment(tmp_path, header):
    (tmp_path / "t.csv").write_text(header + "#DIV/0!,2.5,3.5\n" + "".join(f"{n}.5,{n}.25,0.{n}\n" for n in range(30)))
    train = iwae.load_dataset(tmp_path / "t.csv", validation_fraction=0, test_fraction=0).train
    np.testing.assert_array_equal(train.values[train.rows == 0], [[np.nan, 2.5, 3.5]])
