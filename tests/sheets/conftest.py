import csv
import io
from pathlib import Path

import pytest

from tests.helpers import FIXTURES

TABLES = FIXTURES / "tables"


def rows_of(path, encoding="utf-8", separator=","):
    return list(csv.reader(io.StringIO(Path(path).read_bytes().decode(encoding), newline=""), delimiter=separator))


@pytest.fixture
def impute(command, brief_training):
    """Fills a file into `out` of the same format. Returns (row, column, old, new) of each change."""

    def run(source, *options, out=None, encoding="utf-8"):
        out = out or f"out{Path(source).suffix}"
        counted = command("impute", source, "--out", out, "--changes", "changes.csv", "--json", *options)
        header, *changes = rows_of("changes.csv", encoding)
        assert header == ["row", "column", "old", "new"] and counted["filled_cells"] == len(changes)
        return [(int(row), *rest) for row, *rest in changes]

    return run
