"""Values back into data frames and text, in their columns' own types."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from iwae.data.columns import Column
from iwae.data.readers.cells import loose_value, parse_cell
from iwae.data.readers.kinds import Cells, level_key, text_of
from iwae.tables.table import Table


def as_cells(values: np.ndarray, column: Column, mark: str = ".") -> list[str]:
    """As the column's other cells are written."""
    if column.levels:
        return [_with_mark(column.levels[code], mark) for code in values.astype(int).clip(0, len(column.levels) - 1)]
    if column.kind == "time":
        times = _times(values, column)
        return list(map(str, times)) if column.pattern == "duration" else times.strftime(column.pattern).tolist()
    digits = list(map(f"{{:.{column.decimals}f}}".format, values.tolist()))
    if mark == "." and column.pattern == "{}":
        return digits
    return ["-" * (text[0] == "-") + column.pattern.format(text.lstrip("-").replace(".", mark)) for text in digits]


def as_series(values: np.ndarray, column: Column, like: pd.Series, mark: str = ".") -> pd.Series:
    """In the type of `like`, which holds some of the column's cells."""
    dtype = like.dtype
    if column.levels:
        # The user's own objects, where the column has them: True stays a bool, and 3 a number.
        own = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else like.dropna().unique()
        cells = {level_key(text_of(cell).strip()): cell for cell in own}
        levels = [cells.get(level_key(level), _converted(level, dtype)) for level in column.levels]
        series = pd.Series(np.array(levels, object)[values.astype(int).clip(0, len(levels) - 1)], dtype=object)
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = (
                pd.CategoricalDtype(list(dict.fromkeys([*dtype.categories, *series.unique()])), dtype.ordered)
                if set(series) - set(own)
                else dtype
            )
    elif column.kind == "time" and (dtype.kind in "mM" or not _holds_text(like)):
        series = pd.Series(_times(values, column))
        if dtype.kind == "M":
            series = series.dt.tz_convert(getattr(dtype, "tz", None))
        elif pd.api.types.infer_dtype(like) == "date":
            series = series.dt.date
        elif dtype.kind != "m":
            series, dtype = series.dt.tz_convert(None), object if dtype.kind == "O" else "datetime64[us]"
    else:
        series = pd.Series(as_cells(values, column, mark) if _holds_text(like) else values)
    return series.astype(_able_to_hold(dtype, series))


def filled_frame(table: Table, values: Sequence[np.ndarray]) -> pd.DataFrame:
    """A copy of the user's frame, with these values in its gaps."""
    frame, extra = table.sheet.frame.copy(), table.sheet.cells.shape[1] - table.sheet.frame.shape[1]
    for position, column, gaps, fill in fillings(table, values):
        if gaps.any():
            own = frame.iloc[:, position - extra].reset_index(drop=True)
            new = as_series(fill, column, own[~gaps], table.sheet.mark or ".")
            own = own.astype(object if own.dtype.kind == "O" and new.dtype.kind != "O" else new.dtype)
            own.iloc[np.flatnonzero(gaps)] = new.array
            frame.isetitem(position - extra, own.array)
    return frame


def sampled_frame(
    values: Sequence[np.ndarray],
    columns: Sequence[Column],
    like: Mapping[Any, pd.Series] | None = None,
    as_text: bool = False,
) -> pd.DataFrame:
    """`like` holds cells of the training frame, by its labels, whose types the result takes."""
    modelled, count, frame, labels = iter(values), len(values[0]), {}, list(like or ())
    for column in columns:
        label = labels[column.number - 1] if like else column.name
        cells = like[label] if like else _example_of(column, as_text)
        if column.modelled or column.levels:
            frame[label] = as_series(next(modelled) if column.modelled else np.zeros(count), column, cells)
        elif column.kind == "id":
            numbers = pd.Series(np.arange(1, count + 1))
            frame[label] = (numbers if cells.dtype.kind in "iuf" else numbers.astype(str)).astype(
                cells.dtype if cells.dtype.kind in "iuf" else str
            )
        else:  # free text would give a training row away
            frame[label] = pd.Series([None] * count, dtype=cells.dtype if cells.dtype.kind in "Of" else object)
    return pd.DataFrame(frame)


def _example_of(column: Column, as_text: bool) -> pd.Series:
    worded = any(parse_cell(level, ".") is None or level.isalpha() for level in column.levels)
    if as_text or worded or column.kind == "text" or (column.kind != "time" and column.pattern != "{}"):
        return pd.Series([], dtype="string")
    if column.kind == "time":
        return pd.Series([], dtype="timedelta64[us]" if column.pattern == "duration" else "datetime64[us]")
    return pd.Series([], dtype=float if column.step < 1 or any("." in level for level in column.levels) else int)


def fillings(table: Table, values: Sequence[np.ndarray]) -> Iterator[tuple[int, Column, np.ndarray, np.ndarray]]:
    """For each column that can be filled: its place in the sheet, where its gaps are, and their values."""
    for cells, column, known, completed in zip(table.cells, table.columns, table.values, values, strict=True):
        yield cells.column, column, (gaps := np.isnan(known)), completed[gaps]
    for position, column in table.constants.items():
        gaps = np.isnan(Cells(table.sheet, position, column.name, ()).codes(column.levels))
        yield position, column, gaps, np.zeros(gaps.sum())


def _times(seconds: np.ndarray, column: Column) -> Any:
    return (
        pd.to_timedelta(seconds, unit="s")
        if column.pattern == "duration"
        else pd.to_datetime(seconds, unit="s", utc=True)
    )


def _holds_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.StringDtype) or pd.api.types.infer_dtype(cells.astype(object)[:100]) == "string"


def _converted(level: str, dtype: Any) -> Any:
    if dtype.kind == "b":
        return level.lower() in ("true", "1")
    return float(level) if dtype.kind in "iuf" and loose_value(level) is not None else level


def _able_to_hold(dtype: Any, series: pd.Series) -> Any:
    """A column that is all gaps has pandas' float type, whatever belongs in it."""
    return object if getattr(dtype, "kind", "") in ("i", "u", "f") and _holds_text(series) else dtype


def _with_mark(level: str, mark: str) -> str:
    return level.replace(".", mark) if mark != "." and parse_cell(level, ".") is not None else level
