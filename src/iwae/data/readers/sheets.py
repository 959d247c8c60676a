"""Any table as a sheet: its cells in a data frame, under their column numbers from 0."""

import io
import itertools
import zipfile
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from iwae.base.errors import IwaeError, import_extra
from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.cells import PLAIN_GAPS, settled_mark
from iwae.data.readers.columns import Roles, assign_roles, tidy_name
from iwae.data.readers.examples import Request, column_name
from iwae.data.readers.layout import Layout, find_layout, layout_of
from iwae.data.readers.opening import PARQUET, WORKBOOKS, open_bytes, reading, suffix
from iwae.data.readers.text import find_encoding, next_record, read_lines

CELLS_IN_A_CHUNK = 2**21
NO_MARK = "\x01"


@dataclass
class Sheet:
    origin: str
    cells: pd.DataFrame
    names: list[str] | None
    roles: Roles
    row_name: Callable[[int], str]
    mark: str | None = None  # the decimal mark, where it is known
    text: "TextTable | None" = None  # which can give the rows again, as they were written
    frame: Any = field(default=None, repr=False)  # the user's own, with its labels and index

    def place(self, row: int, column: int) -> str:
        name = column_name(column + 1, self.names[column] if self.names else None)
        return f"{self.origin}, {self.row_name(row)}, {name}"


def frame_sheet(frame: Any, request: Request, origin: str) -> Sheet:
    if not isinstance(frame, pd.DataFrame):  # Polars, Arrow or a structured array
        frame = pd.DataFrame(frame) if isinstance(frame, np.ndarray) else frame.to_pandas()
    if frame.empty:
        raise IwaeError(f"{origin} is empty. Pass at least one row and one column.")
    limits.check_columns(frame.shape[1], origin)
    limits.check_values(frame.shape, origin)
    cells, index, named = frame, frame.index, request.options.named_columns()
    if levels := [name for name in index.names if name in named and name not in frame.columns]:
        cells = frame.reset_index(level=levels)
    names = [tidy_name(name) for name in cells.columns]
    roles = assign_roles(names, len(names), request, origin)
    cells = cells.set_axis(range(len(names)), axis=1).reset_index(drop=True)
    return Sheet(origin, cells, names, roles, lambda row: f"index {index[row]}", request.option("decimal"), frame=frame)


def array_sheet(values: np.ndarray, request: Request, origin: str) -> Sheet:
    if values.dtype.names:
        return frame_sheet(values, request, origin)
    cells, roles = pd.DataFrame(values).infer_objects(), assign_roles(None, values.shape[1], request, origin)
    return Sheet(origin, cells, None, roles, lambda row: f"example {row + 1}", request.option("decimal"), frame=cells)


def file_sheet(path: Path, request: Request) -> Sheet:
    if suffix(path) in PARQUET:
        parquet = import_extra("pyarrow.parquet", "tables", f"Reading {path.name}")
        with reading(str(path), "Parquet"), open_bytes(path) as file:
            stored = parquet.read_metadata(file)
            limits.check_values([stored.num_rows, stored.num_columns], str(path))
            frame = pd.read_parquet(file)
        return frame_sheet(frame, request, str(path))
    return _workbook_sheet(path, request) if suffix(path) in WORKBOOKS else TextTable(path, request).sheet()


def _workbook_sheet(path: Path, request: Request) -> Sheet:
    import_extra("python_calamine", "tables", f"Reading {path.name}")
    if zipfile.is_zipfile(path):
        with reading(str(path), "a workbook"), zipfile.ZipFile(path) as packed:
            limits.check_expansion(
                path.stat().st_size, sum(member.file_size for member in packed.infolist()), str(path)
            )
    with reading(str(path), "a workbook"), pd.ExcelFile(path, engine="calamine") as book:
        sheets, wanted = book.sheet_names, request.option("key")
        if request.options.key not in (None, *sheets):
            raise IwaeError(f"key is {wanted!r}, but the sheets of {path} are {', '.join(map(repr, sheets))}.")
        if wanted not in sheets and len(sheets) > 1:
            log.info(f"{path}: read the first sheet, {sheets[0]!r}. Set key for another.")
        grid = pd.read_excel(
            book, wanted if wanted in sheets else sheets[0], header=None, dtype=object, na_filter=False
        )
    limits.check_values(grid.shape, str(path))
    grid = grid.mask(grid.eq("")).dropna(how="all").dropna(how="all", axis=1)
    records = [
        (line + 1, ["" if pd.isna(cell) else str(cell) for cell in row]) for line, *row in grid[:200].itertuples()
    ]
    layout = layout_of(records, ";", request, str(path))
    body = grid.loc[layout.first_line - 1 :].set_axis(range(layout.width), axis=1).infer_objects()
    roles, lines = assign_roles(layout.names, layout.width, request, str(path)), body.index + 1
    cells = body.reset_index(drop=True)
    frame = cells.set_axis(layout.names or cells.columns, axis=1)
    return Sheet(
        str(path), cells, layout.names, roles, lambda row: f"row {lines[row]}", request.option("decimal"), frame=frame
    )


class TextTable:
    """We choose the layout, and hand pandas rows that all fit it."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request, self.encoding = path, request, request.option("encoding") or find_encoding(path)
        with closing(read_lines(path, self.encoding)) as lines:
            self.layout: Layout = find_layout(lines, request, str(path))
        self.lines = array("q")

    def sheet(self) -> Sheet:
        layout, origin = self.layout, str(self.path)
        roles = assign_roles(layout.names, layout.width, self.request, origin)
        sample = [cells for _, cells in layout.sample if len(cells) == layout.width]
        mark = self.request.decimal(layout.separator) or settled_mark(
            [row[i] for row in sample] for i in roles.features
        )
        cells = self._parse(list(roles.aside.values()), mark)
        # pandas finds a type for each chunk. Where those differ, the column is text.
        if mixed := [i for i in cells.columns[cells.dtypes == "O"] if pd.api.types.infer_dtype(cells[i]) != "string"]:
            cells = self._parse([*roles.aside.values(), *mixed], mark, gaps_in=mixed)
        if layout.title_lines:
            log.info(f"{origin}: the table starts in row {layout.title_lines + 1}; the rows above are left out.")
        return Sheet(origin, cells, layout.names, roles, lambda row: f"row {self.lines[row]}", mark, self)

    def rows(self) -> Iterator[list[str]]:
        """As they were written."""
        separator = self.layout.separator
        for line in self._fitting_lines():
            yield next_record(line, iter(()), separator, "")[0] if '"' in line else line[:-1].split(separator)

    def _parse(self, as_text: Sequence[int], mark: str | None, gaps_in: Sequence[int] = ()) -> pd.DataFrame:
        layout, chunks, lines = self.layout, [], self._fitting_lines()
        verbatim = set(as_text) - set(gaps_in)
        options: dict[str, Any] = {"sep": layout.separator, "header": None, "decimal": mark or NO_MARK}
        options |= {"skip_blank_lines": False, "skipinitialspace": layout.separator != " ", "keep_default_na": False}
        options |= {"converters": dict.fromkeys(verbatim, str), "dtype": dict.fromkeys(gaps_in, str)}
        gaps = {column: PLAIN_GAPS for column in range(layout.width) if column not in verbatim}
        while rows := list(itertools.islice(lines, max(1, CELLS_IN_A_CHUNK // layout.width))):
            limits.check_values([len(self.lines), layout.width], str(self.path))
            text = io.BytesIO("".join(rows).encode())
            chunks.append(pd.read_csv(text, na_values=gaps if verbatim else PLAIN_GAPS, low_memory=False, **options))
        if not chunks:
            raise IwaeError(f"{self.path} holds no rows. Export or fetch it again.")
        return pd.concat(chunks, ignore_index=True)

    def _fitting_lines(self) -> Iterator[str]:
        layout, separator, self.lines = self.layout, self.layout.separator, array("q")
        number, blanks = layout.first_line, separator + " \t\n"
        with closing(read_lines(self.path, self.encoding)) as lines:
            body = itertools.islice(lines, number - 1, None)
            for line in body:
                line, taken = " ".join(line.split()) + "\n" if separator == " " and '"' not in line else line, 1
                if '"' in line or line.count(separator) != layout.width - 1:
                    cells, taken = next_record(line, body, separator, f"{self.path}, row {number}")
                    line = self._fitted(cells, number)
                if line.strip(blanks):
                    self.lines.append(number)
                    yield line
                number += taken

    def _fitted(self, cells: list[str], line: int) -> str:
        """Empty for a row that is left out."""
        layout = self.layout
        if not any(map(str.strip, cells)):
            return ""
        if len(cells) >= layout.least_width and not any(map(str.strip, cells[layout.width :])):
            quoted = ('"' + cell.replace('"', '""') + '"' for cell in (cells + [""] * layout.width)[: layout.width])
            return layout.separator.join(quoted) + "\n"
        if cells[0].startswith("# ") or cells[0] == "#":
            return ""
        start = f"{self.path}, row {line}, has {len(cells)} cells where the table has {layout.least_width}"
        if len(cells) < layout.width:
            lacking = column_name(len(cells) + 1, layout.names[len(cells)] if layout.names else None)
            raise IwaeError(f"{start}: it ends before {lacking}. Complete the row, or delete it.")
        raise IwaeError(
            f"{start}: column {layout.width + 1} is one too many. Put cells that hold a separator in quotes."
        )
