"""From a text file's bytes to rows of cells."""

import codecs
import csv
import io
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from iwae.base.errors import IwaeError
from iwae.data.readers import limits
from iwae.data.readers.opening import open_bytes

Record = tuple[int, list[str]]
"""The line on which a row starts, from 1, and its cells."""

# UTF-32 first: its little-endian mark starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def likely_encodings(path: Path) -> list[str]:
    with open_bytes(path) as file:
        start = file.read(4096)
    for mark, encoding in MARKS.items():
        if start.startswith(mark):
            return [encoding]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 20:
        return ["utf-16-be" if even > odd else "utf-16-le"]
    if start.startswith(WORKBOOKS) or even + odd > len(start) / 50:
        raise IwaeError(f"{path} is not text: it may be a workbook or an archive. Save the table as CSV.")
    return ["utf-8", "cp1252"]


def read_lines(path: Path, encoding: str) -> Generator[str, None, None]:
    with io.TextIOWrapper(open_bytes(path), encoding) as file:
        number = 0
        while line := file.readline(limits.LINE_CHARACTERS):
            number += 1
            if len(line) == limits.LINE_CHARACTERS:
                raise IwaeError(
                    f"{path}, row {number}, is longer than the limit of {limits.LINE_CHARACTERS:,} characters. "
                    "Put each example on a line of its own."
                )
            if "\0" in line:
                raise IwaeError(f"{path}, row {number}, holds a NUL character, so the file is damaged. Save it again.")
            yield line.rstrip(" \n\x1a") + "\n"


def split_records(lines: Iterable[str], separator: str, origin: str, skipped: int, strict: bool) -> Iterator[Record]:
    """Leaves out rows that are empty, or hold only separators. A space stands for any run of blanks."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise IwaeError(
                f"{origin}, row {start}, has an unmatched quote or an overlong cell ({error}). "
                'Close the quote, and write a quote inside a cell as "".'
            ) from None
