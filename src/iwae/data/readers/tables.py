"""Tables in text files: CSV, TSV and blank-separated."""

from array import array
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.cells import Block, Numbers
from iwae.data.readers.columns import as_text, assign_roles, attach, feature_names
from iwae.data.readers.examples import Examples, Request, column_name
from iwae.data.readers.layout import find_layout
from iwae.data.readers.narrowing import Float32Rows
from iwae.data.readers.records import Record, likely_encodings, read_lines, split_records


def read_table(path: Path, request: Request) -> Examples:
    for encoding in likely_encodings(path):
        try:
            examples = _Table(path, encoding, request).read()
        except UnicodeError:
            continue
        if encoding == "cp1252":
            log.info(f"{path}: read as Windows-1252, since it is not UTF-8.")
        return examples
    raise IwaeError(f"{path} is not whole text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


class _Table:
    def __init__(self, path: Path, encoding: str, request: Request) -> None:
        self.path, self.encoding, self.origin, self.options = path, encoding, str(path), request.options
        self.decimal = request.option("decimal")
        with closing(read_lines(path, encoding)) as lines:
            self.layout = find_layout(lines, request, self.origin)
        self.roles = assign_roles(self.layout.names, self.layout.width, request, self.origin)

    def read(self) -> Examples:
        layout, features = self.layout, self.roles.features
        numbers = Numbers(self.decimal, layout.separator, lambda: map(self._cells, self._batches()), self._place)
        rows, lines = Float32Rows(len(features), self.origin), array("q")
        aside: dict[str, list[np.ndarray]] = {role: [] for role in self.roles.aside}
        for batch in self._batches():
            block = self._cells(batch)
            rows.append(numbers.parse(block).reshape(len(batch), -1))
            lines.extend(block[0])
            for role, column in self.roles.aside.items():
                aside[role].append(as_text([cells[column] for _, cells in batch], role, self.origin))
        if layout.title_lines:
            log.info(f"{self.origin}: the table starts in row {layout.title_lines + 1}; the rows above are left out.")
        examples = Examples(self.origin, rows.values(), row_name=lambda row: f"row {lines[row]}")
        self._name_columns(examples, features)
        rows.warn_of_loss(examples)
        # Trailing and doubled separators make columns with neither a name nor a value.
        kept = [
            not empty or bool(layout.names and layout.names[column])
            for column, empty in zip(features, rows.empty_columns(), strict=True)
        ]
        if not all(kept):
            if (gap := features[kept.index(False)]) < layout.least_width:
                log.info(f"{self.origin}: left out columns with no name and no values, first column {gap + 1}.")
            examples.values = examples.values.compress(kept, axis=1)
            self._name_columns(examples, [column for column, keep in zip(features, kept, strict=True) if keep])
        for role, parts in aside.items():
            attach(examples, role, np.concatenate(parts))
        return examples

    def _name_columns(self, examples: Examples, features: list[int]) -> None:
        examples.columns = feature_names(self.layout.names, features)
        examples.column_numbers = [column + 1 for column in features]

    def _batches(self) -> Iterator[list[Record]]:
        records = self._records()
        while batch := list(islice(records, max(1, limits.CELLS_AT_ONCE // self.layout.width))):
            yield batch

    def _records(self) -> Iterator[Record]:
        layout, skipped = self.layout, self.layout.first_line - 1
        with closing(read_lines(self.path, self.encoding)) as lines:
            body = islice(lines, skipped, None)
            for line, cells in split_records(body, layout.separator, self.origin, skipped, strict=True):
                if len(cells) == layout.width:
                    yield line, cells
                elif len(cells) >= layout.least_width and not any(map(str.strip, cells[layout.width :])):
                    yield line, (cells + [""] * layout.width)[: layout.width]
                elif not cells[0].startswith("# ") and cells[0] != "#":
                    raise IwaeError(self._ragged(line, cells))

    def _ragged(self, line: int, cells: list[str]) -> str:
        start = f"{self.origin}, row {line}, has {len(cells)} cells where the table has {self.layout.least_width}"
        if len(cells) < self.layout.width:
            return f"{start}: it ends before {self._column(len(cells))}. Complete the row, or delete it."
        return f"{start}: column {self.layout.width + 1} is one too many. Put cells that hold a separator in quotes."

    def _cells(self, batch: list[Record]) -> Block:
        features = self.roles.features
        pick = itemgetter(*features) if len(features) > 1 else itemgetter(slice(features[0], features[0] + 1))
        cells: list[str] = []
        for _, row in batch:
            cells += pick(row)
        return [line for line, _ in batch], cells

    def _place(self, block: Block, index: int) -> str:
        row, feature = divmod(index, len(self.roles.features))
        return f"{self.origin}, row {block[0][row]}, {self._column(self.roles.features[feature])}"

    def _column(self, column: int) -> str:
        return column_name(column + 1, self.layout.names[column] if self.layout.names else None)
