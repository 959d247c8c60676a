"""Writing a table: the user's own file with a patch, the same table in another format, or a new one."""

import gzip
import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from iwae.base.errors import IwaeError, import_extra
from iwae.base.files import replacing
from iwae.base.opening import PARQUET, WORKBOOKS, suffix
from iwae.base.progress import log
from iwae.sheets.cells import GAP_MARKS
from iwae.sheets.grid import TEXT, Fill, Grid, Patch, as_numpy, matches, wrapped
from iwae.sheets.numbers import SPACERS, parse_numbers
from iwae.sheets.sheet import Sheet
from iwae.sheets.text import quoted

SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]
ROWS_AT_ONCE, WORKBOOK_ROWS = 2**15, 2**20
# What a spreadsheet would run: a formula, or a call, a reference or a link after a sign. A phone number is none.
RUNNABLE = (
    r"(?s:=.*(?:[A-Za-z]|\d.*[-+*/^&].*\d).*"
    r"|[-+@].*(?:[A-Za-z_][\w.]*\(|\|.*!).*"
    r"|[-+](?:.*[-+*/^&(!])?\$?[A-Za-z]{1,3}\$?\d+(?:\W.*)?)"
)
ISO_TIME = r"(?:19|[2-9]\d)\d\d-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d{1,6})?)?"


def output_suffixes(source: Path) -> list[str]:
    """The endings that an output may have: the usual ones, and the source's own where its format can be patched."""
    own = [] if suffix(source) in (".xls", ".ods") else [suffix(source), suffix(source) + ".gz"]
    return list(dict.fromkeys([*SUFFIXES, *own[: 1 + (source.suffix.lower() == ".gz")]]))


def with_guards(patch: Patch, grid: Grid, path: Path) -> Patch:
    """Extends the patch of a text file by an apostrophe before each cell that a spreadsheet would run."""
    if suffix(path) in (*WORKBOOKS, *PARQUET):
        return patch
    guarded = {}
    for position, column in enumerate(grid.columns):
        text = None if column.is_numeric else _patched(column.text, patch.get(position))
        if text is not None and len(rows := np.flatnonzero(matches(text, RUNNABLE))):
            rows = np.union1d(rows, patch[position].rows) if position in patch else rows
            guarded[position] = Fill(rows, _guarded(text.take(rows)).to_pylist())
    return {**patch, **guarded}


def write_back(
    path: Path, sheet: Sheet, patch: Patch, labels: Collection[int], added: Mapping[str, Sequence[Any]] | None = None
) -> None:
    """Writes the sheet's source with the patch, and with `added` columns that have a cell for each of its rows.

    `labels` are the columns whose digits are no amounts, which matters in a format that has types.
    """
    grid, added = sheet.grid, _with_new_names(added or {}, sheet.names or ())
    needs_header = bool(added) and sheet.names is None
    if grid.can_patch(path) and not (needs_header and grid.separator):
        with _writing(path) as file:
            grid.write(file, patch, {name: _added_fill(sheet, name, cells) for name, cells in added.items()})
        return
    columns = [_patched(column.text, patch.get(position)) for position, column in enumerate(grid.columns)]
    marks = [cells.mark for cells in sheet.columns] + ["."] * len(added)
    for cells in added.values():
        columns.append(
            _patched(pa.repeat(pa.scalar("", TEXT), len(grid.lengths)), Fill(sheet.rows, list(map(str, cells))))
        )
    names = [cells.header or f"column {cells.position + 1}" for cells in sheet.columns] + list(added)
    if sheet.layout.header is not None and sheet.layout.names is not None:
        names[: len(sheet.columns)] = sheet.layout.names if suffix(path) not in PARQUET else names[: len(sheet.columns)]
    first = sheet.layout.rows[0] if sheet.layout.header is None else sheet.layout.header + 1
    titles = [grid.row(row) for row in range(first - (sheet.layout.header is not None))]
    rows = np.arange(first, len(grid.lengths))
    if suffix(path) in PARQUET:
        if any(map(any, titles)) or len(sheet.layout.notes):
            log.info(f"{path}: Parquet has no place for titles and notes, so they are left out.")
        rows = sheet.layout.rows
    header = names if sheet.names is not None or added or suffix(path) in PARQUET else None
    table = NewTable([column.take(rows) for column in columns], header, titles, grid.encoding)
    table.write(path, labels, marks, has_times=grid.separator is None)


class NewTable:
    """Columns of text. A format that has types gets numbers, switches and times as such, where that loses nothing."""

    def __init__(
        self,
        columns: Sequence[Any],
        header: Sequence[str] | None,
        titles: Sequence[Sequence[str]] = (),
        encoding: str = "utf-8",
    ) -> None:
        self.columns, self.header = [pa.array(column, TEXT) for column in columns], header
        self.top, self.encoding = [*titles, *filter(None, [header])], encoding

    def write(
        self, path: Path, labels: Collection[int] = (), marks: Sequence[str] = (), has_times: bool = True
    ) -> None:
        if suffix(path) not in (".xlsx", *PARQUET):
            with _writing(path) as file:
                self._write_text(file, "\t" if suffix(path) == ".tsv" else ",")
            return
        typed = (
            _typed(text, marks[position] if marks else ".", position in labels, has_times)
            for position, text in enumerate(self.columns)
        )
        if suffix(path) == ".xlsx":
            self._write_workbook(path, typed)
        else:
            self._write_parquet(path, typed)

    def _write_text(self, file: BinaryIO, separator: str) -> None:
        # A byte order mark tells Excel, and us, what the encoding is.
        file.write("\N{BYTE ORDER MARK}".encode(self.encoding) if self.encoding[:6] in ("utf-16", "utf-32") else b"")
        blocks = [[pa.array([cell], TEXT) for cell in row] for row in self.top]
        starts = range(0, len(self.columns[0]), ROWS_AT_ONCE)
        for block in blocks + [[column.slice(start, ROWS_AT_ONCE) for column in self.columns] for start in starts]:
            lines = pc.binary_join_element_wise(
                *(quoted(_guarded(text), separator) for text in block), pa.scalar(separator, TEXT)
            )
            file.write("".join(line + "\r\n" for line in lines.to_pylist()).encode(self.encoding))

    def _write_workbook(self, path: Path, typed: Iterator[pa.Array]) -> None:
        xlsxwriter = import_extra("xlsxwriter", "tables", f"Writing {path.name}")
        if len(self.top) + len(self.columns[0]) > WORKBOOK_ROWS or len(self.columns) > 2**14:
            raise IwaeError(f"A workbook holds {WORKBOOK_ROWS:,} rows of {2**14:,} cells. Write .csv or .parquet.")
        if max(pc.max(pc.utf8_length(text)).as_py() for text in self.columns) >= 2**15:
            raise IwaeError(f"A cell of a workbook holds {2**15 - 1:,} characters. Write .csv or .parquet.")
        with _writing(path) as file, xlsxwriter.Workbook(file) as book:
            sheet = book.add_worksheet("table")
            for row, cells in enumerate(self.top):
                for position, cell in enumerate(cells):
                    sheet.write_string(row, position, cell) if cell else None
            for position, (text, values) in enumerate(zip(self.columns, typed, strict=True)):
                form = {pa.date32(): "yyyy-mm-dd", pa.timestamp("us"): "yyyy-mm-dd hh:mm:ss"}.get(values.type)
                style = form and book.add_format({"num_format": form})
                sheet.set_column(position, position, 19) if form else None
                for row, (cell, value) in enumerate(
                    zip(text.to_pylist(), values.to_pylist(), strict=True), len(self.top)
                ):
                    if value is not None and not isinstance(value, str):
                        sheet.write(row, position, value, style)
                    elif cell:
                        sheet.write_string(row, position, cell)

    def _write_parquet(self, path: Path, typed: Iterator[pa.Array]) -> None:
        import pyarrow.parquet as pq

        arrays = []
        for text, values in zip(self.columns, typed, strict=True):
            is_whole = pc.all(
                pc.is_in(pc.utf8_lower(text.filter(values.is_null())), pa.array(GAP_MARKS, TEXT)), min_count=0
            )
            arrays.append(values if is_whole.as_py() else _without_empty(text))
        with _writing(path) as file:
            pq.write_table(pa.table(arrays, self.header or [str(n + 1) for n in range(len(arrays))]), file)


def _typed(text: pa.Array, mark: str, is_label: bool, has_times: bool) -> pa.Array:
    """The column in the type that most of its cells have, with null for the others."""
    present = as_numpy(pc.not_equal(text, ""))

    def most(mask: np.ndarray) -> bool:
        return bool(mask.sum() > present.sum() / 2)

    if most(is_switch := matches(text, "(?i:true|false)")):
        return pa.array(matches(text, "(?i:true)"), mask=~is_switch)
    if has_times and most(is_time := matches(text, ISO_TIME)):
        times = pd.to_datetime(text.to_pandas().where(is_time), format="ISO8601", errors="coerce")
        kind = pa.date32() if pc.max(pc.utf8_length(text.filter(is_time))).as_py() == 10 else pa.timestamp("us")
        return pa.array(times).cast(kind)
    digits = r"-?\d+" if is_label else rf"-?\d[\d.,{SPACERS}]*(?:[eE][-+]?\d+)?|-?[.,]\d+"
    if most(is_number := matches(text, digits)) and not matches(text, r"0\d.*|-?\d{16,}").any():
        values = np.where(is_number, parse_numbers(text, mark).values, np.nan)
        numbers = pa.array(values, mask=~np.isfinite(values))
        return numbers.cast(pa.int64()) if (matches(text, r"-?\d+") == is_number).all() else numbers
    return _without_empty(text)


def _with_new_names(added: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """A table may already have a column called score."""
    renamed = {}
    for name, cells in added.items():
        while name in names:
            name = f"iwae_{name}"
        renamed[name] = cells
    return renamed


def _added_fill(sheet: Sheet, name: str, cells: Sequence[Any]) -> Fill:
    """In a text file, totals and further rows of the header get an empty cell, so that all rows stay equally wide."""
    column, layout = dict(zip(sheet.rows.tolist(), cells, strict=True)), sheet.layout
    if sheet.grid.separator and layout.header is not None:
        wide = np.flatnonzero(sheet.grid.lengths == len(sheet.columns))
        column = dict.fromkeys(wide[wide > layout.header].tolist(), "") | column
    if layout.header is not None:
        column[layout.header] = name
    return Fill(np.array(sorted(column)), [column[row] for row in sorted(column)])


def _patched(text: pa.Array, fill: Fill | None) -> pa.Array:
    if fill is None:
        return text
    mask = np.zeros(len(text), bool)
    mask[fill.rows] = True
    return pc.replace_with_mask(text, mask, pa.array(fill.cells, TEXT))


def _guarded(text: pa.Array) -> pa.Array:
    return pc.if_else(matches(text, RUNNABLE), wrapped(text, "'", ""), text)


def _without_empty(text: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(text, ""), None, text).cast(pa.string())


@contextmanager
def _writing(path: Path) -> Iterator[Any]:
    with replacing(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with io.BufferedWriter(gzip.GzipFile("", "wb", 6, file, mtime=0)) as packed:
            yield packed
