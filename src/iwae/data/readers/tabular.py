"""From a table to examples: numbers alone where that is all it holds, and otherwise typed columns."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from iwae.base.errors import IwaeError
from iwae.base.listing import first_few
from iwae.base.progress import log
from iwae.data.columns import for_model
from iwae.data.readers.column_roles import Roles, as_text, assign_roles, attach, feature_names
from iwae.data.readers.examples import Examples, Request
from iwae.data.readers.float32 import narrowed
from iwae.rules.book import find_rules, to_json
from iwae.rules.rows import Rows
from iwae.sheets.cells import Cells
from iwae.sheets.column_types import holds_numbers, infer_column, with_shares, with_waits
from iwae.sheets.columns import Column
from iwae.sheets.names import find_column, name_finder
from iwae.sheets.sheet import Sheet, read_file, read_frame
from iwae.sheets.summary import describe_doubts

Result = TypeVar("Result")
MOST_PROBLEMS = 20


def open_sheet(source: Any, request: Request, origin: str = "The table", keep_totals: bool = False) -> Sheet:
    """Finds the table in a file, a data frame or an array."""
    named = [name for name in request.options.named_columns() if not name.isdigit()]
    if isinstance(source, Path):
        encoding, decimal, key = map(request.option, ("encoding", "decimal", "key"))
        grid = read_file(source, encoding, decimal, key, key_is_required=request.options.key is not None)
    else:
        grid = read_frame(source, origin, named)
    header, na_values = request.option("header"), request.option("na_values") or ()
    wanted = [*named, *(request.columns or ())]
    sheet = Sheet(grid, header, request.decimal(grid.separator), na_values, wanted, keep_totals)
    if (top := sheet.layout.header or 0) and any(any(grid.row(row)) for row in range(top)):
        log.info(f"{sheet.origin}: the header is in {grid.row_name(top)}.")
    return sheet


def read_table(sheet: Sheet, request: Request) -> Examples:
    roles = find_roles(sheet, request)
    cells = [sheet.columns[position] for position in roles.features]
    examples = Examples(sheet.origin, np.empty((0, 0)), row_name=sheet.row_name, table=request.table)
    if request.table is None and _is_typed(cells, request):
        examples.table = _infer_table(sheet, cells, request.options.types or {})
        cells = [own for own, column in zip(cells, examples.table, strict=True) if column.modelled]
    if examples.table is None:
        columns = _all_at_once([partial(_as_plain_numbers, own, request) for own in cells])
    else:
        columns = [column for column in examples.table if column.modelled]
    values = read_columns(cells, columns)
    if examples.table is not None and request.table is None:
        keys = [*roles.features, *(position for role, position in roles.aside.items() if role == "id_column")]
        groups = id_groups(sheet, cells, columns, [sheet.columns[position].name for position in keys])
        examples.rules = to_json(find_rules(Rows.of(values, columns, groups), sheet.people))
    values = for_model(values, columns)
    if request.sheet is None and (doubts := describe_doubts(sheet, list(zip(cells, columns, strict=True)))):
        log.warning(f"In {sheet.origin}:{doubts}")
    examples.columns = feature_names(sheet.names, [own.position for own in cells])
    examples.column_numbers = [own.position + 1 for own in cells]
    examples.values = narrowed(values, examples) if cells else np.empty((len(sheet), 0), np.float32)
    if sheet.grid.separator and sheet.settled_mark not in (None, sheet.usual_mark, request.options.decimal):
        examples.detected = {f"decimal between {sheet.grid.separator}": sheet.settled_mark}
    for role, position in roles.aside.items():
        attach(examples, role, as_text(sheet.columns[position].raw.text.to_pylist(), role, sheet.origin))
    return examples


def find_roles(sheet: Sheet, request: Request) -> Roles:
    """The features leave out a stored index, and the columns with no name and no value that stray separators make."""
    roles = assign_roles(sheet.names, len(sheet.columns), request, sheet.origin)
    features = [position for position in roles.features if position not in sheet.grid.index_columns]
    unnamed = [sheet.columns[position] for position in features if not sheet.columns[position].header]
    empty = {cells.position for cells in unnamed if sheet.grid.has_layout and cells.raw.empty.all()}
    if request.model is None or len(features) - len(empty) == request.model.features:
        features = [position for position in features if position not in empty]
    _all_at_once([partial(sheet.check_decimal_mark, sheet.columns[position]) for position in features])
    return Roles(features, roles.aside)


def read_columns(cells: Sequence[Cells], columns: Sequence[Column]) -> list[np.ndarray]:
    if len(cells) != len(columns):
        raise IwaeError(
            f"The table has {len(cells)} columns, and the model takes {len(columns)}. Give the same columns."
        )
    values = _all_at_once([partial(own.read_as, column) for own, column in zip(cells, columns, strict=True)])
    for own, column, codes in zip(cells, columns, values, strict=True):
        if column.levels and (is_new := codes == len(column.levels)).any():
            log.warning(
                f"{own.quote(int(is_new.argmax()))}, which training never saw. Rows with a new class there "
                f"({is_new.sum():,} in all) score very low. If it is a misspelling, correct it."
            )
    return values


def id_groups(
    sheet: Sheet, cells: Sequence[Cells], columns: Sequence[Column], names: Collection[str] | None = None
) -> dict[str, np.ndarray]:
    """Groups the rows by each column whose values a model does not hold, such as ids. `names` limits the columns."""
    held = {own.position for own, column in zip(cells, columns, strict=True) if not column.rare}
    others = [own for own in sheet.columns if own.position not in held and own.raw.declared != "text"]
    if names is None:
        return {own.name: own.groups for own in others}
    find = name_finder([own.name for own in others])
    return {name: others[place].groups for name in names if (place := find(name)) is not None}


def _is_typed(cells: Sequence[Cells], request: Request) -> bool:
    options = request.options
    if request.model or options.likelihood not in (None, "mixed"):
        return False
    is_plain = (holds_numbers(own) and not own.numbers.unit for own in cells)
    return bool(options.types) or options.likelihood == "mixed" or not all(is_plain)


def _as_plain_numbers(cells: Cells, request: Request) -> Column:
    if request.model is None and not holds_numbers(cells):
        first = int((cells.present & np.isnan(cells.numbers.values)).argmax())
        raise IwaeError(
            f"{cells.quote(first)}, which is not a number. Leave out likelihood, or list it in ignore_columns."
        )
    return Column(cells.name, "real", cells.position + 1)


def _infer_table(sheet: Sheet, cells: Sequence[Cells], types: dict) -> tuple[Column, ...]:
    given = {
        find_column(name, "types", sheet.names, len(sheet.columns), sheet.origin): kind for name, kind in types.items()
    }
    columns = _all_at_once([partial(infer_column, own, given.get(own.position), sheet.people) for own in cells])
    columns = list(map(with_shares, cells, columns))
    modelled = [(own, column) for own, column in zip(cells, columns, strict=True) if column.modelled]
    if not modelled:
        raise IwaeError(f"{sheet.origin} has only ids, free text and constants. Give a column another type in types.")
    timed = iter(with_waits([column for _, column in modelled], [own.read_as(column) for own, column in modelled]))
    return tuple(next(timed) if column.modelled else column for column in columns)


def _all_at_once(steps: Sequence[Callable[[], Result]]) -> list[Result]:
    """Runs each column's step, and raises one error that lists every column's problem."""
    results, problems = [], []
    for step in steps:
        try:
            results.append(step())
        except IwaeError as error:
            problems.append(str(error))
    if len(problems) > 1:
        listed = "".join(f"\n  {problem}" for problem in first_few(problems, MOST_PROBLEMS))
        raise IwaeError(f"{len(problems):,} columns cannot be read:{listed}")
    if problems:
        raise IwaeError(problems[0])
    return results
