"""From a text file's bytes to rows of cells."""

import csv
import io
import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.opening import open_bytes

Record = tuple[int, list[str]]
"""The line on which a row starts, from 1, and its cells."""

BLOCK_BYTES = 2**18
WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# What spreadsheets save. Among all that there are, a few accented letters would fit dozens.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "gb18030", "cp932"]


def find_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        # The library holds several copies, and plain ASCII tells it nothing. A character may end in the next block.
        blocks = itertools.pairwise(itertools.chain([b"\xff"], iter(lambda: file.read(BLOCK_BYTES), b"")))
        content = b"".join(block for before, block in blocks if not (before.isascii() and block.isascii()))
    if content.startswith(WORKBOOK_MARKS):
        raise IwaeError(f"{path} is not text: it may be a workbook. Save the table as CSV, or rename it .xlsx.")

    def rank(match: CharsetMatch) -> tuple[bool, float, int]:
        """The library's own order is made for prose. What decodes as UTF-8 is UTF-8, and a tie goes to the commoner."""
        return (
            match.encoding not in ENCODINGS[:2] or b"\0" in content[:99],
            match.chaos,
            ENCODINGS.index(match.encoding),
        )

    best = min(from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf), key=rank, default=None)
    if best is None:
        raise IwaeError(f"{path} is not text in a usual encoding. Save the table as CSV in UTF-8, or set encoding.")
    if not best.encoding.startswith(("ascii", "utf")):
        log.info(f"{path}: read as {best.encoding}. If names look wrong, set encoding.")
    return best.encoding


def read_lines(path: Path, encoding: str) -> Generator[str, None, None]:
    with io.TextIOWrapper(open_bytes(path), encoding) as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(limits.LINE_CHARACTERS), ""), start=1):
                if len(line) == limits.LINE_CHARACTERS:
                    raise IwaeError(
                        f"{path}, row {number}, is longer than the limit of {limits.LINE_CHARACTERS:,} characters. "
                        "Put each example on a line of its own."
                    )
                if "\0" in line:
                    raise IwaeError(
                        f"{path}, row {number}, holds a NUL character, so the file is damaged. Save it again."
                    )
                yield line.removeprefix("\N{BYTE ORDER MARK}").rstrip(" \n\x1a") + "\n"
        except UnicodeError as error:
            raise IwaeError(f"{path} is not text in {encoding} ({error}). Set encoding, or save it as UTF-8.") from None


def split_records(lines: Iterable[str], separator: str, skipped: int) -> Iterator[Record]:
    """For a look at the first rows. Leaves out those that are empty, or hold only separators."""
    reader, start = _reader(lines, separator, strict=False), skipped + 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = skipped + reader.line_num + 1
    except csv.Error:
        return


def next_record(first: str, rest: Iterator[str], separator: str, place: str) -> tuple[list[str], int]:
    """The cells of the row that starts with this line, and the number of its lines."""
    reader = _reader(itertools.chain([first], rest), separator, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error as error:
        raise IwaeError(
            f"{place}, has an unmatched quote or an overlong cell ({error}). "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None


def _reader(lines: Iterable[str], separator: str, strict: bool) -> "csv.Reader":  # type: ignore[name-defined]
    """A space stands for any run of blanks."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
