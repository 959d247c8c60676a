"""Data frames."""

from typing import Any

import numpy as np

from iwae.base.errors import IwaeError
from iwae.data.readers import limits
from iwae.data.readers.cells import parse_cell
from iwae.data.readers.columns import as_text, assign_roles, attach, feature_names, tidy_name
from iwae.data.readers.examples import Examples, Request, column_name
from iwae.data.readers.narrowing import Float32Rows

ROWS_AT_ONCE = 2**14  # pandas costs much for each slice of each column


def read_frame(frame: Any, request: Request, origin: str) -> Examples:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):  # Polars, Arrow or a structured array
        frame = pd.DataFrame(frame) if isinstance(frame, np.ndarray) else frame.to_pandas()
    if frame.empty:
        raise IwaeError(f"{origin} is empty. Pass at least one row and one column.")
    limits.check_columns(frame.shape[1], origin)
    limits.check_values(frame.shape, origin)
    index = frame.index
    named = request.options.named_columns()
    if any(name in named and name not in frame.columns for name in index.names):
        frame = frame.reset_index(level=[name for name in index.names if name in named])
    names = [tidy_name(name) for name in frame.columns]
    roles = assign_roles(names, len(names), request, origin)

    def row_name(row: int) -> str:
        return f"index {index[row]}"

    def numbers(column: int) -> Any:
        series = frame.iloc[:, column]
        if series.dtype.kind in "biuf":
            return series
        values = [
            np.nan if absent else parse_cell(str(cell), ".") for cell, absent in zip(series, series.isna(), strict=True)
        ]
        # 1,234 as text is as ambiguous here as in a file.
        for row, (cell, value) in enumerate(zip(series, values, strict=True)):
            if value is None or "," in str(cell):
                raise IwaeError(
                    f"{origin}, {row_name(row)}, {column_name(column + 1, names[column])}, holds {str(cell)[:60]!r}, "
                    "which is not a number. Convert the column, or keep it out of the model with id_column, "
                    "label_column or ignore_columns."
                )
        return pd.Series(values, dtype=np.float64)

    features = [numbers(column) for column in roles.features]
    rows = Float32Rows(len(features), origin)
    for start in range(0, len(frame), ROWS_AT_ONCE):
        parts = [series.iloc[start : start + ROWS_AT_ONCE].to_numpy(np.float64, na_value=np.nan) for series in features]
        rows.append(np.stack(parts, axis=1))
    examples = Examples(origin, rows.values(), columns=feature_names(names, roles.features), row_name=row_name)
    examples.column_numbers = [column + 1 for column in roles.features]
    rows.warn_of_loss(examples)
    for role, column in roles.aside.items():
        series = frame.iloc[:, column]
        attach(examples, role, as_text(series.astype(object).where(series.notna(), "").tolist(), role, origin))
    return examples
