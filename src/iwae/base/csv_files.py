"""Writing CSV files that a spreadsheet opens as they are meant."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from iwae.base.files import PathLike, replacing

PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_table(
    path: PathLike, header: Sequence[str] | None, rows: Iterable[Iterable[Any]], separator: str = ","
) -> None:
    with replacing(path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text, delimiter=separator, lineterminator="\r\n")
        if header is not None:
            writer.writerow(map(as_text, header))
        writer.writerows(rows)


def as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running the user's text as a formula."""
    if isinstance(cell, str) and cell.lstrip(" ")[:1] in tuple("=+-@\t\r\n") and not PLAIN_NUMBER.fullmatch(cell):
        return "'" + cell
    return "" if cell is None or cell != cell else cell
