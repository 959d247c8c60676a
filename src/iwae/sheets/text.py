"""Delimited text, such as CSV. A cell is a span of bytes, and writing replaces only the spans that change."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.base.opening import suffix
from iwae.base.progress import log
from iwae.sheets.grid import TEXT, Fill, Grid, Patch, RawCells, as_numpy, matches, spread_out, wrapped

ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1250", "cp1251", "gb18030", "cp932"]
WESTERN_HEAD_START = 0.01  # in chardet's confidence: a £ or a € among digits fits every code page about as well
SEPARATORS = "\t;|,"  # commas come last, since they also occur inside the numbers of tables that use another
LINE_FEED, RETURN, BLANK, TAB = b"\n\r \t"
HEAD_BYTES = 2**17
AROUND_A_CELL = re.compile(r'([ \t]*)("?).*?\2([ \t]*)', re.DOTALL)


class TextGrid(Grid):
    def __init__(self, content: bytes, path: Path, encoding: str | None, decimal: str | None) -> None:
        self.origin, self.suffix, self.content = str(path), suffix(path), content
        self.encoding = _codec(content, encoding or _detect_encoding(content, self.origin))
        self.utf8 = self._as_utf8()
        self.start = len(codecs.BOM_UTF8) * self.utf8.startswith(codecs.BOM_UTF8)
        self.separator: str = _find_separator(self.utf8[self.start :], decimal)
        self.ends, self.firsts, unclosed = _split(self.utf8, self.separator)
        if unclosed is not None:
            raise IwaeError(
                f"{self._place(unclosed)}, has an unmatched quote. "
                'Close the quote, and write a quote inside a cell as "".'
            )
        self.offsets = np.minimum(np.append(self.start, self.ends + 1), len(self.utf8))
        self._check_limits()
        self.cells = pa.Array.from_buffers(TEXT, len(self.ends), [None, *map(pa.py_buffer, (self.offsets, self.utf8))])
        self.lengths, width = np.diff(self.firsts), _usual_width(self.ends, self.firsts)[0]
        limits.check_columns(width, self.origin)
        limits.check_values([len(self.lengths), width], self.origin)
        self.columns = [self._column(position) for position in range(width)]
        for row in np.flatnonzero(self.lengths > width).tolist():
            if not any(self.row(row)[width:]):  # trailing separators
                self.lengths[row] = width

    @cached_property
    def lines(self) -> np.ndarray:  # type: ignore[override]
        return 1 + np.searchsorted(np.flatnonzero(_line_ends(self.utf8)), self.offsets[self.firsts[:-1]])

    def row(self, row: int) -> list[str]:
        return self._bare(self.cells[self.firsts[row] : self.firsts[row] + self.lengths[row]])[0].to_pylist()

    def can_patch(self, path: Path) -> bool:
        return suffix(path) in (self.suffix, {"\t": ".tsv", " ": ".txt"}.get(self.separator, ".csv"))

    def write(self, file: BinaryIO, patch: Patch, added: Mapping[str, Fill]) -> None:
        spans, texts = [np.empty((2, 0), np.int64)], list[str]()
        for position, (rows, cells) in patch.items():
            before, quote, after = self._usual_style(position)
            spans.append(self._spans(self.firsts[rows] + position))
            texts += wrapped(quoted(pa.array(cells, TEXT), self.separator, bool(quote)), before, after).to_pylist()
        for rows, cells in added.values():
            spans.append(self._spans(self.firsts[rows] + self.lengths[rows] - 1)[[1, 1]])
            mark = "," if self.separator == ";" else "."
            cells = [cell if isinstance(cell, str) else f"{cell:.10g}".replace(".", mark) for cell in cells]
            texts += wrapped(quoted(pa.array(cells, TEXT), self.separator), self.separator, "").to_pylist()
        starts, ends = np.hstack(spans)
        order = np.argsort(starts, kind="stable")
        kept = self._in_content(np.concatenate([[0], np.c_[starts, ends][order].ravel(), [len(self.utf8)]]))
        try:
            for start, end, index in zip(kept[0::2].data, kept[1::2].data, order.data, strict=False):
                file.write(self.content[start:end] + texts[index].encode(self.encoding))
        except UnicodeEncodeError as error:
            raise IwaeError(
                f"{error.object!r} cannot be written in {self.encoding}, the encoding of {self.origin}. "
                "Save the table as UTF-8, or write another format."
            ) from None
        file.write(self.content[kept[-2] :])

    def _as_utf8(self) -> bytes:
        try:
            text = self.content.decode(self.encoding)
        except UnicodeError as error:
            raise IwaeError(
                f"{self.origin} is not text in {self.encoding} ({error}). Set encoding, or save it as UTF-8."
            ) from None
        return self.content if self.encoding == "utf-8" else text.encode()

    def _check_limits(self) -> None:
        if (nul := self.utf8.find(b"\0")) >= 0:
            raise IwaeError(f"{self._place(nul)}, holds a NUL character, so the file is damaged. Save it again.")
        starts = self.offsets[self.firsts]
        for row in np.flatnonzero(np.diff(starts) > limits.LINE_BYTES)[:1]:
            raise IwaeError(
                f"{self._place(starts[row])}, is longer than the limit of {limits.LINE_BYTES:,} bytes. "
                "Put each example on a line of its own."
            )

    def _place(self, offset: int) -> str:
        return f"{self.origin}, row {1 + _line_ends(self.utf8[:offset]).sum()}"

    def _column(self, position: int) -> RawCells:
        text, in_quotes = self._bare(
            self.cells.take(pa.array(self.firsts[:-1] + position, mask=self.lengths <= position))
        )
        # R writes a missing value as NA and the word as "NA".
        spelt_na = as_numpy(pc.equal(text, "NA")) if in_quotes.any() else in_quotes
        is_word = (spelt_na & in_quotes).any() and self._has_bare_na
        return RawCells(text, locked=spelt_na & in_quotes if is_word else None)

    @cached_property
    def _has_bare_na(self) -> bool:
        return any(f"{self.separator}NA{end}".encode() in self.utf8 for end in (self.separator, "\r", "\n"))

    def _bare(self, cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """The cells without their separators, blanks and quotes, and which of them were quoted."""
        text = pc.utf8_trim_whitespace(pc.ascii_rtrim(cells.fill_null(""), self.separator + "\r\n\x1a"))
        in_quotes = pc.and_(pc.starts_with(text, '"'), pc.ends_with(text, '"'))
        if in_quotes.true_count:
            inside = pc.replace_substring(pc.utf8_slice_codeunits(text, 1, -1), '""', '"')
            text = pc.if_else(in_quotes, pc.utf8_trim_whitespace(inside), text)
        return text, as_numpy(in_quotes)

    def _spans(self, cells: np.ndarray) -> np.ndarray:
        """[2, cells]: where each starts and ends in the UTF-8 text."""
        starts, ends = self.offsets[cells], self.ends[cells]
        before_line_feed = (np.frombuffer(self.utf8, np.uint8)[ends - 1] == RETURN) & (ends > starts)
        return np.stack([starts, ends - before_line_feed])

    def _usual_style(self, position: int) -> tuple[str, ...]:
        """The blanks before, the quote around and the blanks after most cells of the column."""
        rows = spread_out(np.flatnonzero(~self.columns[position].empty), 100)
        written = (self.utf8[start:end].decode() for start, end in self._spans(self.firsts[rows] + position).T)
        styles = Counter(parts.groups() for cell in written if (parts := AROUND_A_CELL.fullmatch(cell)))
        return max(styles, key=styles.__getitem__, default=("", "", ""))

    def _in_content(self, offsets: np.ndarray) -> np.ndarray:
        """From rising offsets in the UTF-8 text to those in the file."""
        if self.utf8 is self.content:
            return offsets
        pieces = zip(offsets[:-1].data, offsets[1:].data, strict=True)
        return np.cumsum([0, *(len(self.utf8[start:end].decode().encode(self.encoding)) for start, end in pieces)])


def quoted(text: pa.Array, separator: str, always: bool = False) -> pa.Array:
    """Puts quotes around the cells that need them. Between blanks, an empty cell does too."""
    needed = matches(text, f'(?s:.*["\r\n{separator}].*)' + "|" * (separator == " ")) | always
    return pc.if_else(needed, wrapped(pc.replace_substring(text, '"', '""'), '"', '"'), text) if needed.any() else text


def _detect_encoding(content: bytes, origin: str) -> str:
    # Digits drown the few letters that tell encodings apart, so chardet sees only the words that are not ASCII.
    found = islice(re.finditer(rb"[\x80-\xff][0-9\x40-\xff]*", b"" if content.isascii() else content), 10_000)
    words = b" ".join(
        re.sub(rb"(?s).*[^A-Za-z]", b"", content[max(w.start() - 8, 0) : w.start()]) + w[0] for w in found
    )
    guesses = chardet.detect_all(
        content if b"\0" in content[:200] else words,
        ignore_threshold=True,
        include_encodings=ENCODINGS,
        compat_names=False,
    )
    best = max(guesses, key=lambda guess: guess["confidence"] + WESTERN_HEAD_START * (guess["encoding"] == "cp1252"))
    if (encoding := best["encoding"]) is None:
        raise IwaeError(
            f"{origin} is not text in a usual encoding. Save the table as CSV in UTF-8, or set encoding. "
            "If it is a workbook, rename it .xlsx."
        )
    if not encoding.startswith("utf"):
        log.info(f"{origin}: read as {encoding}. If names look wrong, set encoding.")
    return encoding


def _codec(content: bytes, encoding: str) -> str:
    """The codec that treats a byte order mark as a character, so that pieces of text can be encoded one by one."""
    name = codecs.lookup(encoding).name.removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        return name + ("-be" if content.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)) else "-le")
    return name


def _find_separator(utf8: bytes, decimal: str | None) -> str:
    """The one under which the most rows are equally wide. A blank stands for any run of blanks."""
    if declared := re.match(rb'"?sep=([\t;|, ])"?[\r\n]', utf8):
        return declared[1].decode()
    first_lines = re.match(rb"(?:[^\r\n]*[\r\n]+){0,8}", utf8)
    head = utf8[: max(HEAD_BYTES, first_lines.end() if first_lines else 0)]

    def agreement(separator: str) -> tuple[int, bool]:
        width, rows = _usual_width(*_split(head, separator)[:2])
        edge = re.escape(separator).encode() + rb"\r\n"
        has_numbers = re.search(rb'(?<![^%s]) *"?-?\d[\d.,]*"? *(?![^%s])' % (edge, edge), head) is not None
        return (rows, has_numbers) if width > 1 else (0, False)

    found = {separator: agreement(separator) for separator in SEPARATORS if separator != decimal or b'"' in head}
    best = max(found, key=found.__getitem__)
    if found[best][0]:
        return best
    return " " if agreement(" ")[1] else ";" if b"," in head else ","


def _usual_width(ends: np.ndarray, firsts: np.ndarray) -> tuple[int, int]:
    """The commonest number of cells in a row that is not empty, and how many rows have it. Later rows win a tie."""
    lengths, sizes = np.diff(firsts), np.diff(ends[firsts[1:] - 1], prepend=-1)
    lengths = lengths[(lengths > 1) | (sizes > 2)]
    if not len(lengths):
        return 1, 0
    counts = np.bincount(lengths)
    return int(lengths[counts[lengths] == counts.max()][-1]), int(counts.max())


def _line_ends(utf8: bytes) -> np.ndarray:
    data = np.frombuffer(utf8, np.uint8)
    ends = data == LINE_FEED
    returns = np.flatnonzero(data == RETURN)
    ends[returns[data[np.minimum(returns + 1, len(data) - 1)] != LINE_FEED]] = True
    return ends


def _split(utf8: bytes, separator: str) -> tuple[np.ndarray, np.ndarray, int | None]:
    """The offset at which each cell ends, the first cell of each row, and the offset of any unmatched quote."""
    data, is_end = np.frombuffer(utf8, np.uint8), _line_ends(utf8)
    if separator == " ":
        blank = (data == BLANK) | (data == TAB)
        is_end[1:] |= blank[1:] & ~blank[:-1] & ~is_end[:-1]
    else:
        is_end |= data == ord(separator)
    unclosed = None
    for start, end, is_closed in _quoted_spans(utf8, separator):
        if not is_closed:
            unclosed = start
            break
        is_end[start:end] = False
    ends = np.flatnonzero(is_end)
    ends_row = np.isin(data[ends], [LINE_FEED, RETURN])
    if not (len(ends) and ends_row[-1] and ends[-1] == len(data) - 1):  # the last line has no line end
        ends, ends_row = np.append(ends, len(data)), np.append(ends_row, True)
    return ends, np.append(0, np.flatnonzero(ends_row) + 1), unclosed


def _quoted_spans(utf8: bytes, separator: str) -> Iterator[tuple[int, int, bool]]:
    """The quoted cells that may hide a separator or a line end. A quote inside a cell, as in 5" nail, opens nothing."""
    edge = re.escape(separator).encode() + rb"\r\n" + rb"\t" * (separator == " ")
    opening = rb'(?:(?<![^%s])|(?<=[ %s] )|(?<=^\xef\xbb\xbf))"' % (edge, edge)
    # The pattern itself passes over all other text, a thousand pieces at a time, which keeps large files quick.
    other = rb'[^"]+|%s[^"%s]*(?:""[^"%s]*)*"(?!")|(?!%s)"' % (opening, edge, edge, opening)
    cell = rb'(%s[^"]*(?:""[^"]*)*)("?)( *(?![^%s\x1a]))?' % (opening, edge)
    for found in re.finditer(rb"(?:%s){0,1000}(?:%s)?" % (other, cell), utf8 if b'"' in utf8 else b""):
        if found[1]:
            ends_cell, in_one_line = found[3] is not None, b"\n" not in found[1] and b"\r" not in found[1]
            yield *found.span(1), bool(found[2]) and (ends_cell or in_one_line)
