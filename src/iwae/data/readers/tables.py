"""From a sheet to examples: numbers alone where that is all it holds, and otherwise typed columns."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.progress import log
from iwae.data.columns import Column, for_model
from iwae.data.readers.cells import OTHER_MARK, fitting_marks, settled_mark
from iwae.data.readers.columns import as_text, attach, feature_names, find_column
from iwae.data.readers.examples import Examples, Request
from iwae.data.readers.kinds import Cells, infer_column
from iwae.data.readers.narrowing import narrowed
from iwae.data.readers.sheets import Sheet

Result = TypeVar("Result")
MOST_PROBLEMS, FEWEST_THOUSANDS = 20, 5


def read_table(sheet: Sheet, request: Request) -> Examples:
    cells, options = cells_of(sheet, request), request.options
    examples = Examples(sheet.origin, np.empty((0, 0)), row_name=sheet.row_name)
    if request.table is not None:
        examples.table = request.table
        values = read_columns(cells, [column for column in request.table if column.modelled])
    elif request.model or options.likelihood not in (None, "mixed") or _only_numbers(cells, request):
        values = all_at_once([column.numbers for column in cells])
    else:
        examples.table, values = infer_table(sheet, cells, options.types or {})
        cells = [column for column, typed in zip(cells, examples.table, strict=True) if typed.modelled]
    if examples.table is not None:
        values = for_model(values, [column for column in examples.table if column.modelled])
    examples.columns = feature_names(sheet.names, [column.column for column in cells])
    examples.column_numbers = [column.column + 1 for column in cells]
    examples.values = narrowed(values, examples) if cells else np.empty((len(sheet.cells), 0), np.float32)
    if sheet.text and sheet.mark not in (None, _usual_mark(sheet), request.options.decimal):
        examples.detected = {f"decimal between {sheet.text.layout.separator}": sheet.mark}
    for role, position in sheet.roles.aside.items():
        series = sheet.cells[position]
        attach(examples, role, as_text(series.astype(object).where(series.notna(), "").tolist(), role, sheet.origin))
    return examples


def cells_of(sheet: Sheet, request: Request) -> list[Cells]:
    """Of the columns that may be modelled, once the table's decimal mark is settled."""
    features = sheet.roles.features
    # Trailing and doubled separators make columns with neither a name nor a value.
    unnamed = [column for column in features if sheet.text and not (sheet.names and sheet.names[column])]
    empty = {column for column in unnamed if sheet.cells[column].isna().all()}
    if empty and (request.model is None or len(features) - len(empty) == request.model.features):
        if sheet.text and min(empty) < sheet.text.layout.least_width:
            log.info(f"{sheet.origin}: left out columns with no name and no values, first column {min(empty) + 1}.")
        features = [column for column in features if column not in empty]
    names = feature_names(sheet.names, features) or [str(column + 1) for column in features]
    cells = [
        Cells(sheet, column, name, request.option("na_values") or ())
        for column, name in zip(features, names, strict=True)
    ]
    sheet.mark = sheet.mark or _decimal_mark(sheet, [c for c in cells if not c.is_numeric and not c.is_time])
    for column in cells:
        column.mark = sheet.mark or _usual_mark(sheet)
    return cells


def read_columns(cells: Sequence[Cells], columns: Sequence[Column]) -> list[np.ndarray]:
    if len(cells) != len(columns):
        raise IwaeError(
            f"The table has {len(cells)} columns, and the model takes {len(columns)}. Give the same columns."
        )
    return all_at_once([partial(own.read_as, column) for own, column in zip(cells, columns, strict=True)])


def infer_table(sheet: Sheet, cells: Sequence[Cells], types: dict) -> tuple[tuple[Column, ...], list[np.ndarray]]:
    """Every column's type, and the values of those that are modelled."""
    given = {
        find_column(name, "types", sheet.names, sheet.cells.shape[1], sheet.origin): kind
        for name, kind in types.items()
    }
    found = all_at_once([partial(infer_column, column, given.get(column.column)) for column in cells])
    values = [column for _, column in found if column is not None]
    if not values:
        raise IwaeError(f"{sheet.origin} has only ids, free text and constants. Give a column another type in types.")
    modelled = iter(_with_durations([column for column, _ in found if column.modelled], values))
    return tuple(next(modelled) if column.modelled else column for column, _ in found), values


def all_at_once(steps: Sequence[Callable[[], Result]]) -> list[Result]:
    """So that one message lists every column's problem."""
    results, problems = [], []
    for step in steps:
        try:
            results.append(step())
        except IwaeError as error:
            problems.append(str(error))
    if len(problems) > 1:
        listed = "".join(f"\n  {problem}" for problem in problems[:MOST_PROBLEMS])
        raise IwaeError(f"{len(problems):,} columns cannot be read:{listed}")
    if problems:
        raise IwaeError(problems[0])
    return results


def _only_numbers(cells: Sequence[Cells], request: Request) -> bool:
    if request.options.types or request.options.likelihood == "mixed":
        return False
    return all(column.is_numbers() and not column.has_units() for column in cells)


def _with_durations(columns: list[Column], values: Sequence[np.ndarray]) -> list[Column]:
    """A time that always follows soon after another is measured from it, so that no trip ends before it starts."""
    times = [index for index, column in enumerate(columns) if column.kind == "time"]
    for start, end in itertools.permutations(times, 2):
        waits = values[end] - values[start]
        waits, span = waits[~np.isnan(waits)], columns[end].high - columns[end].low
        free = (
            all(column.after not in (start, end) for column in columns)
            and columns[start].after is columns[end].after is None
        )
        if free and len(waits) and (waits >= 0).mean() > 0.99 and np.median(waits) < 0.1 * span:
            columns[end] = replace(
                columns[end], after=start, origin=0.0, low=max(float(waits.min()), 0.0), high=float(waits.max())
            )
    return columns


def _usual_mark(sheet: Sheet) -> str:
    return "," if sheet.text and sheet.text.layout.separator == ";" else "."


def _decimal_mark(sheet: Sheet, columns: Sequence[Cells]) -> str | None:
    texts = {column: [cell for cell in column.distinct[1] if isinstance(cell, str)] for column in columns}
    if mark := settled_mark(texts.values()):
        return mark
    usual = _usual_mark(sheet)
    for column, cells in texts.items():
        doubts = [cell for cell in cells if OTHER_MARK[usual] in cell and len(fitting_marks(cell)) == 2]
        if not doubts or len(doubts) < sum(not fitting_marks(cell) for cell in cells):
            continue
        row = int((column.distinct[0] == column.distinct[1].index(doubts[0])).argmax())
        start = f"{sheet.place(row, column.column)}, holds {doubts[0]!r}, where {OTHER_MARK[usual]!r}"
        # Decimals have a fixed length or a varying one, but not three digits or none. Nor do they go between commas.
        likely = any(cell.isdigit() for cell in cells) or not sheet.text or sheet.text.layout.separator == ","
        if len(doubts) < FEWEST_THOUSANDS or not likely:
            raise IwaeError(
                f"{start} may mark decimals or thousands, and no other cell settles it. Set decimal to '.' or ','."
            )
        log.warning(
            f"{start} is read as marking thousands. If it marks decimals, set decimal to {OTHER_MARK[usual]!r}."
        )
        return usual
    return None
