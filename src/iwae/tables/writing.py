"""Writing tables. A text table keeps its separator, its decimal mark and every observed cell as it was typed."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from iwae.base.errors import IwaeError, import_extra
from iwae.base.files import replacing
from iwae.base.spreadsheets import as_text as defused
from iwae.base.spreadsheets import write_table
from iwae.data.readers.cells import loose_value
from iwae.data.readers.sheets import TextTable
from iwae.tables import frames
from iwae.tables.table import Table

SUFFIXES = [".csv", ".tsv", ".xlsx", ".parquet"]
ROWS_AT_ONCE = 2**14


def write_back(
    path: Path,
    table: Table,
    values: Sequence[np.ndarray] | None = None,
    more: Mapping[str, Any] | None = None,
) -> None:
    """The user's table, with any `values` in its gaps, and then `more` columns."""
    sheet, more = table.sheet, dict(more or {})
    if sheet.text is not None and path.suffix.lower() in (".csv", ".tsv"):
        separator = sheet.text.layout.separator
        separator = "\t" if path.suffix.lower() == ".tsv" else "," if separator in " \t" else separator
        names = sheet.names or ([f"column {column + 1}" for column in range(sheet.cells.shape[1])] if more else None)
        fills = [] if values is None else list(frames.fillings(table, values))
        write_table(
            path, names and [*names, *_distinct(more, names)], _text_rows(sheet.text, table, fills, more), separator
        )
        return
    if sheet.frame is None:
        table = replace(table, sheet=replace(sheet, frame=_typed(table)))
    frame = table.sheet.frame if values is None else frames.filled_frame(table, values)
    frame = frame.assign(**dict(zip(_distinct(more, list(frame)), more.values(), strict=True)))
    write_frame(path, frame, header=sheet.names is not None or bool(more))


def write_frame(path: Path, frame: pd.DataFrame, header: bool = True) -> None:
    kind = path.suffix.lower()
    if kind != ".parquet" and any(frame.index.names):
        frame = frame.reset_index()
    if kind == ".xlsx":
        import_extra("xlsxwriter", "tables", f"Writing {path.name}")
        if len(frame) >= 2**20:
            raise IwaeError(f"A workbook holds fewer than {2**20:,} rows. Write a .csv or a .parquet file.")
        zoned = {name: cells.astype(str) for name, cells in frame.items() if getattr(cells.dtype, "tz", None)}
        options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
        with replacing(path) as file, pd.ExcelWriter(file, "xlsxwriter", engine_kwargs=options) as book:
            frame.assign(**zoned).to_excel(book, index=False, header=header, sheet_name="table")
    elif kind == ".parquet":
        import_extra("pyarrow", "tables", f"Writing {path.name}")
        mixed = [name for name, cells in frame.items() if pd.api.types.infer_dtype(cells).startswith("mixed")]
        with replacing(path) as file:
            frame.astype(dict.fromkeys(mixed, "string")).rename(columns=str).to_parquet(file)
    else:
        rows = (map(_cell, row) for row in frame.itertuples(index=False, name=None))
        write_table(path, list(map(str, frame.columns)) if header else None, rows, "\t" if kind == ".tsv" else ",")


def _text_rows(text: TextTable, table: Table, fills: list[Any], more: dict[str, Any]) -> Iterator[list[Any]]:
    sheet, rows = table.sheet, text.rows()
    mark = sheet.mark or ("," if text.layout.separator == ";" else ".")
    worded = [column for column, dtype in enumerate(sheet.cells.dtypes) if dtype.kind not in "biuf"]
    places = [np.flatnonzero(gaps) for _, _, gaps, _ in fills]
    for start in range(0, len(sheet.cells), ROWS_AT_ONCE):
        block = list(itertools.islice(rows, ROWS_AT_ONCE))
        for (position, column, _, fill), own in zip(fills, places, strict=True):
            part = slice(*np.searchsorted(own, [start, start + len(block)]))
            for row, cell in zip((own[part] - start).tolist(), frames.as_cells(fill[part], column, mark), strict=True):
                block[row][position] = cell
        for row, column in itertools.product(block, worded):
            row[column] = _cell(row[column])
        for cells in more.values():
            for row, cell in zip(block, cells[start : start + len(block)].tolist(), strict=True):
                row.append(
                    f"{cell:.10g}".replace(".", mark) if isinstance(cell, float) and cell == cell else _cell(cell)
                )
        yield from block


def _typed(table: Table) -> pd.DataFrame:
    """A text table's cells, for a format that has types."""
    sheet, cells = table.sheet, table.sheet.cells.copy()
    for own, column, values in zip(table.cells, table.columns, table.values, strict=True):
        if not column.levels and column.kind != "time" and column.pattern == "{}" and not own.is_numeric:
            cells[own.column] = values
        elif tuple(map(str.lower, column.levels)) == ("false", "true"):
            cells[own.column] = pd.array(values).astype("boolean")
    return cells.set_axis(sheet.names or cells.columns, axis=1)


def _cell(cell: Any) -> Any:
    """What reads as a number, such as -$5, needs no guard against being run as a formula."""
    if isinstance(cell, str):
        guarded = defused(cell)
        return cell if guarded is cell or loose_value(cell) is not None else guarded
    return "" if pd.isna(cell) is True else cell


def _distinct(more: Iterable[str], names: Sequence[Any]) -> list[str]:
    """A table may already have a column called score."""
    return [next(new for count in itertools.count() if (new := "iwae_" * count + name) not in names) for name in more]
