"""Working out a table's separator, title and header from its first rows."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.cells import loose_value
from iwae.data.readers.columns import tidy_name
from iwae.data.readers.examples import Request
from iwae.data.readers.options import DataOptions
from iwae.data.readers.text import Record, split_records

SAMPLE_LINES, SAMPLE_CHARACTERS, FEWEST_SAMPLE_LINES = 200, 2**18, 8
# Commas come late, since they also occur inside the numbers of tables that use another separator.
SEPARATORS = "\t;|, "

Values = list[float | None]
"""A row's cells: None for text, and NaN for a missing cell."""


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    least_width: int  # without the empty columns that trailing separators make
    names: list[str] | None
    title_lines: int  # above the header, or above the data if there is none
    first_line: int  # of the data
    sample: list[Record]  # its first rows


def find_layout(lines: Iterable[str], request: Request, origin: str) -> Layout:
    separator, records = _find_separator(_sample(lines), request.option("decimal"), origin)
    return layout_of(records, separator, request, origin)


def layout_of(records: list[Record], separator: str, request: Request, origin: str) -> Layout:
    options = request.options.model_copy(update={"header": request.option("header")})
    if not records:
        raise IwaeError(f"{origin} holds no rows. Export or fetch it again.")
    width = _usual_width(records)
    rows = [(line, _without_comment_mark(cells, width)) for line, cells in records]
    values = [[loose_value(cell) for cell in cells] for _, cells in rows]
    least_width = max(len(_trimmed(cells)) for _, cells in rows if len(cells) == width)
    header = None
    if options.header is not False:
        header = _find_named_row(rows, width, request)
        header = _find_header(rows, values, width, options, origin) if header is None else header
    if header is None:
        first = _count_titles(records, values, width if str(request.option("id_column")).isdecimal() else None)
        _check_not_one_column(records, first, separator, origin)
        return Layout(separator, width, least_width, None, records[first][0] - 1, records[first][0], records[first:])
    line, cells = rows[header]
    if header + 1 == len(rows):
        raise IwaeError(f"{origin} has a header in row {line}, but no rows below it. Export it again.")
    names = [tidy_name(cell) for cell in _trimmed(cells)]
    if len(cells) == least_width - 1 and _counts_or_names_rows(values[header + 1 :]):
        names.insert(0, "")  # R's write.table leaves no cell above the row names
    elif len(names) > width or len(cells) < least_width:
        hint = " Numbers with decimal commas need quotes, or another separator." * (separator == ",")
        raise IwaeError(
            f"{origin}, row {line}, names {len(names)} columns, but row {rows[header + 1][0]} has "
            f"{len(rows[header + 1][1])} cells. Give every column one name, and every row one cell for each.{hint}"
        )
    if header and len(_trimmed(rows[header - 1][1])) == width > 1:
        log.warning(f"{origin}: row {line} is read as the header. Row {rows[header - 1][0]} is as wide, but left out.")
    names += [""] * (width - len(names))
    return Layout(
        separator,
        width,
        max(least_width, len(_trimmed(names))),
        names,
        line - 1,
        rows[header + 1][0],
        rows[header + 1 :],
    )


def _sample(lines: Iterable[str]) -> list[str]:
    sample, filled, characters = [], 0, 0
    for line in lines:
        sample.append(line)
        characters += len(line)
        filled += bool(line.strip(SEPARATORS + '"\n'))
        if filled >= SAMPLE_LINES or characters > (
            SAMPLE_CHARACTERS if filled >= FEWEST_SAMPLE_LINES else limits.LINE_CHARACTERS
        ):
            break
    return sample


def _find_separator(sample: list[str], decimal: str | None, origin: str) -> tuple[str, list[Record]]:
    if sample and (declared := re.fullmatch(r'"?sep=([\t;|, ])"?\n', sample[0])):
        return declared[1], list(split_records(sample[1:], declared[1], 1))
    without_numbers = None
    for separator in SEPARATORS:
        if not any(separator in line for line in sample):
            continue
        records = list(split_records(sample, separator, 0))
        if not records or _usual_width(records) == 1:
            continue
        limits.check_columns(_usual_width(records), origin)
        if separator == decimal and not any('"' in line for line in sample):
            continue
        if separator == " " and without_numbers:  # blanks are then inside the cells, as in "2 rooms"
            break
        if any(_is_number(loose_value(cell)) for _, cells in records for cell in cells):
            return separator, records
        without_numbers = without_numbers or (separator, records)
    return without_numbers or (";", list(split_records(sample, ";", 0)))


def _usual_width(records: list[Record]) -> int:
    """On a tie the later rows win, since titles come first."""
    return Counter(len(cells) for _, cells in reversed(records)).most_common(1)[0][0]


def _find_named_row(rows: list[Record], width: int, request: Request) -> int | None:
    """The row that holds the names that the options, or the model, ask for."""
    named = [name for name in request.options.named_columns() if not name.isdigit()]
    wanted = {tidy_name(name).casefold() for name in (*named, *(request.columns or ()))}
    for index, (_, cells) in enumerate(rows[:1] if all(map(str.isdigit, wanted)) else rows):
        if wanted and wanted <= {tidy_name(cell).casefold() for cell in cells} and len(cells) >= width - 1:
            return index
    return None


def _find_header(rows: list[Record], values: list[Values], width: int, options: DataOptions, origin: str) -> int | None:
    full = [row for row in values if len(row) == width]
    numeric = [
        column for column, cells in enumerate(zip(*full[len(full) // 2 :], strict=True)) if _mostly_numbers(cells)
    ]
    if not numeric and any(None in row for row in full[1:]):
        return _header_above_words(rows, width, options)
    numeric = numeric or list(range(width))

    def is_data(index: int) -> bool:
        row = values[index]
        if row[0] is None and _is_comment(rows[index][1]) and 0 in numeric:
            return False
        return len(row) > numeric[-1] and sum(_is_number(row[column]) for column in numeric) > len(numeric) / 2

    def is_names(index: int) -> bool:
        row, cells = values[index], rows[index][1]
        texts, filled = row.count(None), sum(bool(cell.strip()) for cell in cells)
        if _is_comment(cells) and len(cells) != width:
            return False
        if not any(row[column] is None for column in numeric if column < len(row)):
            return False
        alone = filled == 1 and width > 1 and bool(cells[0].strip())
        apart = len(cells) != width and index + 1 < len(rows) and rows[index + 1][0] > rows[index][0] + 1
        return texts > sum(map(_is_number, row)) and not alone and not apart

    first_data = next(filter(is_data, range(len(rows))), len(rows))
    if candidates := [index for index in range(first_data) if is_names(index)]:
        # A title may have separators in it, but seldom as many different words as the header. Of equals, the last.
        best = max(candidates, key=lambda i: (len(_trimmed(rows[i][1])) <= width, _count_words(rows[i][1]), i))
        if len(rows[best][1]) >= width - 1 or not options.header:
            return best
    if first_data == len(rows):
        return 0 if options.header else None
    if options.header or _numbers_are_names(rows[first_data], values[first_data:], origin):
        return first_data
    return None


def _header_above_words(rows: list[Record], width: int, options: DataOptions) -> int | None:
    """In a table without numbers, the first full row is the header unless its words recur in their columns."""
    full = [index for index, (_, cells) in enumerate(rows) if len(cells) == width and (width == 1 or any(cells[1:]))]
    names, below = rows[full[0]][1], [rows[index][1] for index in full[1:]]
    recurring = sum(any(cells[column] == name for cells in below) for column, name in enumerate(names))
    return full[0] if options.header or recurring <= width / 2 else None


def _numbers_are_names(record: Record, values: list[Values], origin: str) -> bool:
    """Whether a first row of numbers is pandas' header (0, 1, 2 ... or above an index). Refuses doubtful rows."""
    (line, cells), first, rest = record, values[0], values[1:]
    cells = [cell.strip() for cell in _trimmed(cells)]
    indexed = cells[0] == ""
    if indexed and len(rest) > 2 and _counts_or_names_rows(rest):
        return True
    if not rest or (len(cells) < 2) or (len(cells) == 2 and cells not in (["", "0"], ["0", "1"])):
        doubtful = False
    else:
        whole_rows_follow = any(map(_all_whole, rest))
        if cells[indexed:] == [str(number) for number in range(len(cells) - indexed)]:
            if indexed and not any(row[0] is not None and math.isnan(row[0]) for row in rest):
                return True
            if not whole_rows_follow or (len(cells) > 3 and not any(map(_consecutive, rest))):
                return True
        rising = _all_whole(first) and all(a < b for a, b in pairwise(_numbers(first)))
        runs_on = len(cells) > 2 and _consecutive(first) and not any(map(_consecutive, rest))
        doubtful = len(_numbers(first)) > 2 and ((rising and not whole_rows_follow) or runs_on)
    text_above_numbers = [
        column for column, value in enumerate(first) if value is None and _mostly_numbers(_column(rest, column))
    ]
    if text_above_numbers:
        column = text_above_numbers[0]
        raise IwaeError(
            f"{origin}, row {line}, column {column + 1}, holds {cells[column][:60]!r} in a row of numbers. "
            "If the row names the columns, set header to true. Otherwise correct the cell."
        )
    if doubtful:
        raise IwaeError(
            f"{origin}, row {line}, holds {', '.join(cells[:3])} and so on from column 1, which may be names or "
            "values. Set header to true or false."
        )
    return False


def _count_titles(records: list[Record], values: list[Values], width_with_ids: int | None) -> int:
    for index, ((line, cells), (next_line, _)) in enumerate(pairwise(records)):
        starts_with_text = values[index][0] is None
        alone = len(_trimmed(cells)) == 1 or next_line > line + 1
        only_an_id = len(cells) == width_with_ids and next_line == line + 1
        if only_an_id or not (starts_with_text and (_is_comment(cells) or (alone and not _numbers(values[index])))):
            return index
    return len(records) - 1


def _check_not_one_column(records: list[Record], first: int, separator: str, origin: str) -> None:
    """A name above rows like 1,5 is a header above decimal commas, or a title above two columns."""
    pairs = (re.fullmatch(r"[+-]?\d+(,\d+)?", ",".join(cells)) for _, cells in records[first:])
    if separator == "," and first and len(records[first - 1][1]) == 1 and all(pairs):
        line, cells = records[first]
        raise IwaeError(
            f"{origin}, row {line}, holds {','.join(cells)!r}, which may be one column or two. "
            f"Set decimal to ',' for one, or delete row {records[first - 1][0]} for two."
        )


def _is_comment(cells: list[str]) -> bool:
    """A spreadsheet's error, such as #DIV/0!, is a spoilt value."""
    return cells[0].startswith("#") and not re.fullmatch(r"#[A-Z/0]+[!?]", cells[0].strip())


def _without_comment_mark(cells: list[str], width: int) -> list[str]:
    """NumPy's savetxt writes '# ' before the header."""
    if cells[0] == "#" and len(cells) == width + 1:
        return cells[1:]
    return [cells[0][2:], *cells[1:]] if cells[0].startswith("# ") and len(cells) == width else cells


def _counts_or_names_rows(values: list[Values]) -> bool:
    first = _column(values, 0)
    return all(value is None for value in first) or any(first == list(range(n, n + len(first))) for n in (0, 1))


def _count_words(cells: list[str]) -> int:
    """Cells such as 12kg or #DIV/0! are spoilt values, and count for less than names."""
    return sum(2 if cell[0].isalpha() else 1 for cell in set(cells) - {""})


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: next((end for end in range(len(cells), 0, -1) if cells[end - 1].strip()), 0)]


def _column(values: list[Values], column: int) -> Values:
    return [row[column] for row in values if column < len(row)]


def _is_number(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def _numbers(row: Iterable[float | None]) -> list[float]:
    return [value for value in row if value is not None and not math.isnan(value)]


def _mostly_numbers(cells: Values | tuple[float | None, ...]) -> bool:
    return len(_numbers(cells)) > cells.count(None)


def _all_whole(row: Values) -> bool:
    return all(value.is_integer() for value in _numbers(row))


def _consecutive(row: Values) -> bool:
    return _all_whole(row) and all(b - a == 1 for a, b in pairwise(_numbers(row)))
