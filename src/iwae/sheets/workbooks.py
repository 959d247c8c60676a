"""One sheet of a workbook. calamine reads the values, and `xlsx` finds the formulas and writes cells back."""

import io
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from iwae.base import limits
from iwae.base.errors import IwaeError, import_extra
from iwae.base.opening import reading, suffix
from iwae.base.progress import log
from iwae.sheets.grid import Fill, Grid, Patch, spread_out
from iwae.sheets.objects import as_objects, raw_cells, usual_type
from iwae.sheets.xlsx import NewCell, Worksheet

FEWEST_ROWS = 5  # with numbers, for a sheet to count as a table and not as notes


class WorkbookGrid(Grid):
    """The grid starts at the first row and the first column that hold anything."""

    def __init__(self, content: bytes, path: Path, key: str | None, key_is_required: bool) -> None:
        calamine = import_extra("python_calamine", "tables", f"Reading {path.name}")
        self.origin, self.suffix = str(path), suffix(path)
        with reading(self.origin, "a workbook"):
            packed = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
            unpacked = sum(member.file_size for member in packed.infolist()) if packed else 0
            limits.check_expansion(len(content), unpacked, self.origin)
            self.is_ods = packed is not None and "content.xml" in packed.namelist()
            if packed and self.is_ods and re.search(rb'rows-spanned="(?!1")', packed.read("content.xml")):
                raise IwaeError(f"{path} has merged rows, which cannot be told from gaps in .ods. Save it as .xlsx.")
            sheet = self._choose(calamine.CalamineWorkbook.from_filelike(io.BytesIO(content)), key, key_is_required)
            if not sheet.height:
                raise IwaeError(f"{path} holds no rows in its sheet {sheet.name!r}. Export it again, or set key.")
            limits.check_values([sheet.height, sheet.width], self.origin)
            self.top, self.left = sheet.start
            self.cells = np.array(sheet.to_python(preserve_errors=True), object)
            for place in np.argwhere(np.vectorize(type)(self.cells) == calamine.CellError):
                self.cells[tuple(place)] = self.cells[tuple(place)].value
            self.xml = Worksheet(packed, sheet.name) if packed and "[Content_Types].xml" in packed.namelist() else None
            locked, stale = self._formulas()
            self._lock_merged(() if self.is_ods else sheet.merged_cell_ranges or (), locked)
        self.columns = [
            replace(raw_cells(cells.tolist()), locked=own_locked, stale=own_stale)
            for cells, own_locked, own_stale in zip(self.cells.T, locked.T, stale.T, strict=True)
        ]
        self.lengths, self.lines = np.full(sheet.height, sheet.width), np.arange(sheet.height) + self.top + 1

    def can_patch(self, path: Path) -> bool:
        return self.xml is not None and suffix(path) == self.suffix

    def write(self, file: BinaryIO, patch: Patch, added: Mapping[str, Fill]) -> None:
        assert self.xml is not None
        new = []
        for position, (rows, texts) in patch.items():
            present = spread_out(np.setdiff1d(np.flatnonzero(~self.columns[position].empty), rows)[1:], 2000)
            like, column = self.cells[present, position].tolist(), position + self.left
            style = self.xml.usual_style(column, spread_out(present, 20) + self.top)
            values = as_objects(texts, usual_type(like, float), like)
            new += [NewCell(row, column, value, style) for row, value in zip(rows + self.top, values, strict=True)]
        first_free = max(self.left + len(self.columns), self.xml.formula_width)
        for column, (rows, cells) in enumerate(added.values(), first_free):
            new += [NewCell(row, column, value) for row, value in zip(rows + self.top, cells, strict=True)]
        self.xml.write(file, new)

    def _choose(self, book: Any, key: str | None, key_is_required: bool) -> Any:
        """The sheet of that name, or else the first visible one that holds a table."""
        names = book.sheet_names
        if key in names:
            return book.get_sheet_by_name(key, load_merged_cells=not self.is_ods)
        if key_is_required:
            raise IwaeError(f"key is {key!r}, but the sheets of {self.origin} are {', '.join(map(repr, names))}.")
        visible = [about.name for about in book.sheets_metadata if str(about.visible).endswith(".Visible")] or names
        sheets = (book.get_sheet_by_name(name, load_merged_cells=not self.is_ods) for name in visible)
        sheet = next(filter(_holds_a_table, sheets), None) or book.get_sheet_by_name(
            visible[0], load_merged_cells=not self.is_ods
        )
        if len(names) > 1:
            log.info(f"{self.origin}: read the sheet {sheet.name!r}. Set key for another.")
        return sheet

    def _formulas(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells that hold a formula, and those whose formula reads an empty cell of its row."""
        locked, stale = np.zeros((2, *self.cells.shape), bool)
        empty, (height, width) = self.cells == "", self.cells.shape
        for column, (rows, inputs) in (self.xml.formulas() if self.xml else {}).items():
            if 0 <= column - self.left < width:
                own = [row - self.top for row in rows if 0 <= row - self.top < height]
                read = [other for other in range(width) if other + self.left in inputs]
                locked[own, column - self.left] = True
                stale[own, column - self.left] = empty[own][:, read].any(1)
        return locked, stale

    def _lock_merged(self, ranges: Any, locked: np.ndarray) -> None:
        """A merged range has no gaps. Its value holds for each of its rows."""
        for corners in ranges:
            (top, left), (bottom, right) = np.maximum(np.subtract(corners, (self.top, self.left)), [[0], [-1]])
            locked[top : bottom + 1, left : right + 1] = True
            first = self.cells[top : bottom + 1, left : min(left, right) + 1]
            first[1:] = first[:1]


def _holds_a_table(sheet: Any) -> bool:
    rows = sheet.to_python(nrows=200)
    return sum(any(isinstance(cell, int | float) for cell in row) for row in rows) >= FEWEST_ROWS or len(rows) == 200
