"""Tables as people save them give the clean table's values, or a message that names the place."""

import gzip

import numpy as np
import pandas as pd
import pytest
import torch

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.data.readers.load import load_dataset

VALUES = np.random.default_rng(0).normal([0, 50, -3000], [1, 10, 900], (40, 3)).round(4)
NAMES = ("größe", "mass", "depth")
HEADER = ",".join(NAMES) + "\n"
BODY = "".join(",".join(map(str, row)) + "\n" for row in VALUES)
CLEAN = HEADER + BODY


def each_cell(change, separator=",", text=CLEAN):
    return "".join(separator.join(map(change, line.split(","))) + "\n" for line in text.splitlines())


def decimal_comma(cell):
    return cell.replace(".", ",")


GERMAN = each_cell(decimal_comma, ";")
SAVED = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "semicolons.csv": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "blanks.txt": each_cell(lambda cell: cell.rjust(14), " "),
    "decimal commas.csv": GERMAN,
    "decimal commas.tsv": each_cell(decimal_comma, "\t"),
    "quoted decimal commas.csv": each_cell(lambda cell: f'"{decimal_comma(cell)}"'),
    "thousands.csv": HEADER + "".join(",".join(f'"{value:,}"' for value in row) + "\n" for row in VALUES),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf16 unmarked.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": ("Messung, März;;\n;;\n" + GERMAN + ";;\n").replace("\n", "\r\n").encode("cp1252"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "quotes.csv": each_cell(lambda cell: f'"{cell}"'),
    "spaces.csv": CLEAN.replace(",", " , "),
    "title.csv": "Survey of 2024\n" + CLEAN,
    "title with commas.csv": "Survey, spring, final\nRows,40\n" + CLEAN,
    "export details.csv": "Exported,2024-03-01\nRows,40\n\n" + CLEAN,
    "group names.csv": "size,size,\n" + CLEAN,
    "units.csv": HEADER + "m,kg,m\n" + BODY,
    "empty rows.csv": "\n" + HEADER + ",,\n" + BODY.replace("\n", "\n\n,,\n", 3) + " \n",
    "trailing separator.csv": CLEAN.replace("\n", ",\n"),
    "declared.csv": "sep=;\n" + GERMAN,
    "pandas.csv": pd.DataFrame(VALUES, columns=NAMES).to_csv(),
    "pandas twice.csv": pd.DataFrame(VALUES, columns=NAMES).reset_index(names="Unnamed: 0").to_csv(),
    "r.txt": HEADER.replace(",", " ") + pd.DataFrame(VALUES, index=range(1, 41)).to_csv(sep=" ", header=False),
    "savetxt.txt": "# " + CLEAN.replace(",", " "),
    "packed.csv.GZ": gzip.compress(CLEAN.encode()),
}
HEADERLESS = {
    "plain.csv": BODY,
    "titled.csv": "Survey\n" + BODY,
    "german.csv": each_cell(decimal_comma, ";", BODY),
    "sized.amat": "#size: 40 3\n" + BODY.replace(",", " "),
    "numbered.csv": pd.DataFrame(VALUES).to_csv(index=False),
    "numbered and indexed.csv": pd.DataFrame(VALUES).to_csv(),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(tmp_path / name, **options)

    return load


@pytest.fixture
def in_order(load):
    def in_order(content, **options):
        train = load(content, validation_fraction=0, test_fraction=0, **options).train
        return train[np.argsort(train.rows)]

    return in_order


@pytest.mark.parametrize("name", SAVED | HEADERLESS)
def test_every_saved_form_gives_the_same_values_and_splits(load, name):
    data, clean = load((SAVED | HEADERLESS)[name], name), load_dataset(VALUES)
    for split, expected in clean.splits().items():
        assert torch.equal(getattr(data, split).values, torch.from_numpy(VALUES[expected.rows]).float())
        assert np.array_equal(getattr(data, split).rows, expected.rows)
    assert data.schema.columns == (NAMES if name in SAVED else ("0", "1", "2") if "numbered" in name else None)
    assert data.schema.name == name.lower().partition(".")[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,2\n", r"row 42, has 2 cells .* before column 3 \('depth'\)"),
        (CLEAN + "1,2,3,4\n", "row 42, has 4 cells .* column 4 is one too many"),
        (CLEAN + '1,2,"3\n4,5,6\n', "row 42, has an unmatched quote"),
        (CLEAN + "1,1e39,3\n", "row 42, column 2 .* infinite"),
        (each_cell(decimal_comma), "row 1, names 3 columns, but row 2 has 6 cells"),
        ("a;b\n1.234;5\n7;8\n", "row 2, column 1 .* decimals or thousands"),
        ("a\tb\n5\t6\n7\t1,234\n", "row 3, column 2 .* decimals or thousands"),
        ("x\n1,5\n2,25\n3,75\n", "row 2, .* one column or two"),
        ("2019,2020,2021\n" + BODY, "row 1, .* names or values"),
        ("0.5,oops,2.5\n" + BODY, "row 1, holds 0.5, oops, .* names or values"),
        (HEADER, "no rows below"),
        ("", "is empty"),
        ("\n,,\n", "no rows"),
        (b"PK\x03\x04\x14\0\0\0workbook", "Save the table as CSV"),
        (gzip.compress(CLEAN.encode())[:-20], "truncated"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
def test_wrong_or_ambiguous_tables_name_the_place_and_cause(load, content, message):
    with pytest.raises(IwaeError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a;b\n1.234;5\n", {"decimal": ","}, [[1234, 5]]),
        ("a;b\n1.234;5\n", {"decimal": "."}, [[1.234, 5]]),
        ("a;b\n1.234;5\n7;0,5\n", {}, [[1234, 5], [7, 0.5]]),
        ("x\n1,5\n2,25\n", {"decimal": ","}, [[1.5], [2.25]]),
        ("x\n1.5\n2.25\n", {}, [[1.5], [2.25]]),
        ("1,2,3\n0.5,1,2\n", {"header": True}, [[0.5, 1, 2]]),
        ("1,2,3\n0.5,1,2\n", {"header": False}, [[1, 2, 3], [0.5, 1, 2]]),
        ("id,400,410\n7,0.5,1\n", {"id_column": "id"}, [[0.5, 1]]),
        ("a,0.5,1\nb,2,3\n", {"id_column": 1}, [[0.5, 1], [2, 3]]),
        (",1.5,2.5\n0,4,5\n1,6,7\n2,8,9\n", {}, [[4, 5], [6, 7], [8, 9]]),
        ("0,1\n1,1\n0,0\n", {}, [[0, 1], [1, 1], [0, 0]]),
        ("a,b\nTRUE,\nfalse,NA\nn/a,2\n", {}, [[1, np.nan], [0, np.nan], [np.nan, 2]]),
        (",,1\n1,2,3\n4,5,6\n", {}, [[np.nan, np.nan, 1], [1, 2, 3], [4, 5, 6]]),
    ],
)
def test_small_tables(in_order, content, options, expected):
    np.testing.assert_array_equal(in_order(content, **options).values, np.float32(expected))


def test_ids_stay_as_written_and_out_of_the_model(in_order):
    content = 'id,x,kind,note\n007,0.5,1,a\n"1,5",1.5,2,"two\nlines"\nNA,2.5,1,\n'
    split = in_order(content, id_column="id", label_column="kind", ignore_columns=["note"])
    assert (split.ids.tolist(), split.labels.tolist()) == (["007", "1,5", "NA"], [1, 2, 1])
    assert split.schema.columns == ("x",)


@pytest.mark.parametrize(
    ("content", "cell", "row"),
    [("Title\n\n" + CLEAN, "oops", 44), (CLEAN, "2024_01", 42), (CLEAN, "#DIV/0!", 42), (GERMAN, "0.5", 42)],
    ids=["word", "underscore", "error", "other mark"],
)
def test_a_cell_that_is_no_number_is_missing_to_the_model_and_named(in_order, said, content, cell, row):
    values = in_order(content + ";,"[content != GERMAN].join(["1", cell, "3\n"])).values
    np.testing.assert_array_equal(values, np.float32([*VALUES, [1, np.nan, 3]]))
    assert f"mass: 1 cell with {cell!r}, first in row {row}" in "".join(said)


def test_words_are_refused_under_a_likelihood_for_numbers(load):
    with pytest.raises(IwaeError, match=r"row 2, column 2 \('b'\), holds 'x', which is not a number"):
        load("a,b\n1,x\n2,y\n3,z\n", likelihood="gaussian")


def test_a_repeated_name_is_numbered(load):
    assert load("a,a.1,a\n" + BODY).schema.columns == ("a", "a.1", "a.2")


BLOCK = "a,1.5,2\nb,2.5,3\nc,3,1\n"


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (BLOCK * 3 + "Total,21,18\n", 9),
        (BLOCK * 3 + "TOTAL:,,99\nMean,2.3,2\n", 9),
        (BLOCK * 3 + ",21,18\n", 9),
        ((BLOCK + "North total,7,6\n") * 3 + "Grand Total,21,18\n", 9),
        ((BLOCK + "Total knee,2,1\n") * 3, 12),
        ((BLOCK + "Total,2,1\n") * 3, 12),
        ((BLOCK + "Average,2,1\n") * 3, 12),
        (BLOCK * 3 + "\nSource: a survey,,\n* estimated\n", 9),
        (BLOCK * 3 + ",,\nLast Updated: 06/28/2024,,\n", 9),
        (BLOCK + "id,x,y\n" + BLOCK, 6),
    ],
)
def test_totals_and_notes_are_no_examples(in_order, content, rows):
    assert len(in_order("id,x,y\n" + content, id_column="id")) == rows


def test_a_misspelt_column_gets_a_hint(load):
    with pytest.raises(IwaeError, match="Did you mean 'mass'"):
        load(CLEAN, label_column="mas")


def test_evidence_in_a_late_block_still_counts(in_order, monkeypatch):
    monkeypatch.setattr(limits, "CELLS_AT_ONCE", 64)
    split = in_order(("id;x\n" + "a;1.234\n" * 2000 + "Genève;0,5\n").encode("cp1252"), id_column="id")
    assert (split.values[0, 0], split.values[-1, 0], split.ids[-1]) == (1234, 0.5, "Genève")


@pytest.mark.parametrize(
    ("limit", "size", "content"),
    [
        ("COLUMNS", 2, CLEAN),
        ("FILE_BYTES", 100, CLEAN),
        ("VALUES", 100, CLEAN),
        ("LINE_BYTES", 20, CLEAN),
        ("EXPANSION_FROM_BYTES", 2**20, gzip.compress(b"0,0\n" * 2**20)),
    ],
    ids=["columns", "bytes", "values", "line", "gzip bomb"],
)
def test_limits(load, monkeypatch, limit, size, content):
    monkeypatch.setattr(limits, limit, size)
    with pytest.raises(IwaeError, match="the limit"):
        load(content)
