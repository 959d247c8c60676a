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
        ("Yes|no|YES|-|?", "binary", [1, 0, 1, np.nan, np.nan]),
        ("none|some|all|NA|none", "category", [1, 2, 0, np.nan, 1]),
        ("caf\xe9|cafe\u0301|New York|New\xa0York|new  york", "binary", [0, 0, 1, 1, 1]),
        (">50K|>50K.|\uff1e50K|<=50K.", "binary", [1, 1, 1, 0]),
        ("1|2|3+|3+|3+|1", "category", [0, 1, 2, 2, 2, 0]),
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
def test_letters_far_into_a_file_decide_its_encoding(read, monkeypatch, encoding, word):
    monkeypatch.setattr("iwae.data.readers.text.BLOCK_BYTES", 64)
    column, _ = read(["plain"] * 200 + [word] * 20 + ["plain"] * 200, encoding)
    assert set(column.levels) == {"plain", word}


def test_a_given_encoding_overrules(tmp_path):
    (tmp_path / "t.csv").write_text("Łódź,b\n1.5,2\n2.5,3\n4,1", "cp1250")
    assert iwae.load_dataset(tmp_path / "t.csv", encoding="cp1250").schema.columns == ("Łódź", "b")


def test_all_problems_come_in_one_message():
    frame = pd.DataFrame(
        {"a": [*"1234", "oops"], "b": ["5%", "6%", "0.07", "8%", "9%"], "c": ["01/02/2024"] * 4 + ["03/04/2024"]}
    )
    with pytest.raises(iwae.IwaeError, match=r"3 columns(.|\n)*'oops'(.|\n)*one unit(.|\n)*%m/%d/%Y or to %d/%m/%Y"):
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
    with pytest.raises(iwae.IwaeError, match="#DIV/0!"):
        iwae.load_dataset(tmp_path / "t.csv")
