"""The XML inside an .xlsx or .xlsm file.

Libraries that load and save a workbook drop its charts, pivot tables and macros. So this edits the cells' own elements,
and copies every other byte. Rows and columns count from 0.
"""

import datetime as dt
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, BinaryIO, NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape

MOST_COLUMNS = 16_384
REFERENCE = re.compile(r"(?<![\w!:$])\$?([A-Z]{1,3})\$?\d+(?::\$?([A-Z]{1,3})\$?\d+)?(?![\w(])")
TIMES = (dt.date, dt.time, dt.timedelta)


class NewCell(NamedTuple):
    row: int
    column: int
    value: Any
    style: str | None = None  # that of its neighbours


class Worksheet:
    def __init__(self, packed: zipfile.ZipFile, name: str) -> None:
        self.packed = packed
        self.book_path = next(path for kind, path in self._related("").values() if kind == "officeDocument")
        self.parts, book = self._related(self.book_path), ElementTree.fromstring(packed.read(self.book_path))
        sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == name)
        self.path = self.parts[next(value for key, value in sheet.items() if key.endswith("}id"))][1]
        from_1904 = any(own.get("date1904") in ("1", "true") for own in book.iterfind("{*}workbookPr"))
        self.epoch = dt.datetime(1904, 1, 1) if from_1904 else dt.datetime(1899, 12, 30)
        self.xml = packed.read(self.path).decode()
        self.prefix = next(iter(re.findall(r"<(\w+:)sheetData", self.xml)), "")
        self.rows = dict(self._elements("row", self.xml))
        self.formula_width = 0  # a formula without a stored result may lie to the right of all values

    def formulas(self) -> dict[int, tuple[list[int], set[int]]]:
        """For each column that has formulas: their rows, and the columns that they read."""
        found: dict[int, tuple[list[int], set[int]]] = defaultdict(lambda: ([], set()))
        formula = re.compile(rf"<{self.prefix}f\b[^>]*>([^<]*)|\bt=[\"']str[\"']()[^>]*>(?!<{self.prefix}f)")
        for row, element in self.rows.items():
            for column, cell in self._elements("c", element[0] if f"<{self.prefix}f" in element[0] else ""):
                if own := formula.search(cell[0]):
                    found[column][0].append(row)
                    found[column][1].update(_columns_read(own[1] or "", row))
        self.formula_width = max(found, default=-1) + 1
        return found

    def usual_style(self, column: int, rows: Iterable[int]) -> str | None:
        cells = (dict(self._elements("c", self.rows[row][0])).get(column) for row in rows if row in self.rows)
        styles = Counter(_attribute("s", cell[1]) for cell in cells if cell)
        return max(styles, key=styles.__getitem__, default=None)

    def write(self, file: BinaryIO, cells: Iterable[NewCell]) -> None:
        by_row, pieces, done, width = defaultdict(list), [], 0, 0
        for cell in cells:
            by_row[cell.row].append(cell)
            width = max(width, cell.column + 1)
        for row in sorted(by_row.keys() & self.rows.keys()):
            pieces += [self.xml[done : self.rows[row].start()], self._patched_row(self.rows[row], by_row[row])]
            done = self.rows[row].end()
        xml = re.sub(
            r"(dimension ref=[\"']\w+:)([A-Z]+)",
            lambda found: found[1] + _letters(max(_column_of(found[2]), width - 1)),
            "".join([*pieces, self.xml[done:]]),
            count=1,
        )
        changed = {self.path: xml.encode(), self.book_path: self._book_to_recalculate()} if by_row else {}
        with zipfile.ZipFile(file, "w") as packed:
            for member in self.packed.infolist():
                copy = zipfile.ZipInfo(member.filename, member.date_time)
                packed.writestr(copy, changed.get(member.filename) or self.packed.read(member), member.compress_type)

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and the path of each part that this one refers to, by id."""
        folder, name = posixpath.split(part)
        links = ElementTree.fromstring(self.packed.read(posixpath.join(folder, "_rels", f"{name}.rels")))
        return {
            link.attrib["Id"]: (
                posixpath.basename(link.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
            )
            for link in links
        }

    def _elements(self, tag: str, xml: str) -> Iterator[tuple[int, re.Match[str]]]:
        """Rows or cells by their position, which an element may leave to be counted. Group 1 holds the attributes."""
        position, name = -1, self.prefix + tag
        for element in re.finditer(rf"<{name}\b([^>]*?)(?:/>|>(.*?)</{name}>)", xml, re.DOTALL):
            if address := _attribute("r", element[1]):
                position = int(address) - 1 if tag == "row" else _column_of(address.rstrip("0123456789"))
            else:
                position += 1
            yield position, element

    def _patched_row(self, row: re.Match[str], new: list[NewCell]) -> str:
        old = dict(self._elements("c", row[2] or ""))
        cells = {column: cell[0] for column, cell in old.items()}
        for cell in new:
            style = _attribute("s", old[cell.column][1]) if cell.column in old else None
            if style is None or (isinstance(cell.value, TIMES) and style in self._general_styles):
                style = cell.style
            cells[cell.column] = self._cell(cell, style)
        rest = (row[2] or "")[max((cell.end() for cell in old.values()), default=0) :]
        attributes = re.sub(r"\sspans=[\"'][^\"']*[\"']", "", row[1])  # a hint, which new cells may outgrow
        return (
            f"<{self.prefix}row{attributes}>{''.join(map(cells.__getitem__, sorted(cells)))}{rest}</{self.prefix}row>"
        )

    def _cell(self, cell: NewCell, style: str | None) -> str:
        value, p = cell.value, self.prefix
        if isinstance(value, str):
            text = re.sub(r"[\x00-\x08\x0b-\x1f]", lambda found: f"_x{ord(found[0]):04X}_", escape(value))
            kind, body = "inlineStr", f'<{p}is><{p}t xml:space="preserve">{text}</{p}t></{p}is>'
        else:
            number = self._days(value) if isinstance(value, TIMES) else value
            kind, body = "b" if isinstance(value, bool) else "n", f"<{p}v>{number:.16g}</{p}v>"
        styled = f' s="{style}"' if style else ""
        return f'<{p}c r="{_letters(cell.column)}{cell.row + 1}"{styled} t="{kind}">{body}</{p}c>'

    def _days(self, value: Any) -> float:
        if isinstance(value, dt.time):
            value = dt.datetime.combine(self.epoch, value)
        if isinstance(value, dt.date):
            value = dt.datetime.fromisoformat(value.isoformat()) - self.epoch
        return value / dt.timedelta(days=1)

    @cached_property
    def _general_styles(self) -> set[str]:
        """Those without a number format, in which a date would show as a count of days."""
        paths = [path for kind, path in self.parts.values() if kind == "styles"]
        styles = ElementTree.fromstring(self.packed.read(paths[0])).findall("{*}cellXfs/{*}xf") if paths else []
        return {str(number) for number, style in enumerate(styles) if style.get("numFmtId", "0") in ("0", "49")}

    def _book_to_recalculate(self) -> bytes:
        """Stored results of formulas may depend on the new cells, so a spreadsheet must compute them again."""
        book = self.packed.read(self.book_path).decode()
        book = re.sub(r"\sfullCalcOnLoad=[\"']\w+[\"']", "", book)
        if "calcPr" not in book:  # it belongs after the last of these elements
            last = list(re.finditer(r"</(\w+:|)(sheets|functionGroups|externalReferences|definedNames)>", book))[-1]
            end = re.compile(r"(\s*<[\w:]*definedNames\s*/>)?").match(book, last.end()) or last
            book = f"{book[: end.end()]}<{last[1]}calcPr/>{book[end.end() :]}"
        return re.sub(r"<(\w+:|)calcPr", r'\g<0> fullCalcOnLoad="1"', book).encode()


def _columns_read(formula: str, row: int) -> Iterator[int]:
    """Those that a formula reads in its own row. A reference into a table, such as [@price], may be to any."""
    if "[" in formula:
        yield from range(MOST_COLUMNS)
    for found in REFERENCE.finditer(formula):
        if set(re.findall(r"\d+", found[0])) == {str(row + 1)}:
            yield from range(_column_of(found[1]), _column_of(found[2] or found[1]) + 1)


def _attribute(name: str, attributes: str) -> str | None:
    found = re.search(rf"\s{name}=[\"'](\w+)", attributes)
    return found and found[1]


def _column_of(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters))) - 1


def _letters(column: int) -> str:
    return ("" if column < 26 else _letters(column // 26 - 1)) + chr(ord("A") + column % 26)
