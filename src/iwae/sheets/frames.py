"""Data frames, Arrow tables and Parquet files. A filled column keeps its type, and the others are not touched."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from iwae.base import limits
from iwae.base.errors import IwaeError
from iwae.base.opening import PARQUET, reading, suffix
from iwae.sheets.grid import TEXT, Fill, Grid, Patch, RawCells, spread_out
from iwae.sheets.objects import as_objects, raw_cells, text_of, usual_type

PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "M": pd.Timestamp, "m": pd.Timedelta}  # by dtype.kind
PLAIN_TYPES = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class FrameGrid(Grid):
    has_layout = False

    def __init__(self, frame: pd.DataFrame, origin: str, named: Collection[str] = (), has_names: bool = True) -> None:
        """A level of the index counts as a further column if it is among the `named`."""
        if frame.empty:
            raise IwaeError(f"{origin} is empty. Pass at least one row and one column.")
        limits.check_columns(frame.shape[1], origin)
        limits.check_values(frame.shape, origin)
        levels = [name for name in frame.index.names if name in named and name not in frame.columns]
        self.frame, self.origin = frame, origin
        self.names = list(map(str, [*frame.columns, *levels])) if has_names else None
        series = [cells for _, cells in frame.items()] + [frame.index.to_frame()[name] for name in levels]
        self.columns = list(map(_raw_cells, series))
        self.lengths, self.lines = np.full(len(frame), len(series)), np.arange(len(frame)) + 1

    def row_name(self, row: int) -> str:
        return f"index {self.frame.index[row]}" if self.names else f"example {row + 1}"

    def patched(self, patch: Patch) -> Any:
        """A copy of the source, with the patch applied."""
        frame = self.frame.copy()
        for position, fill in patch.items():
            frame.isetitem(position, self._filled(position, fill))
        return frame

    def _filled(self, position: int, fill: Fill) -> pd.Series:
        series, present = self.frame.iloc[:, position], ~self.columns[position].empty
        present[fill.rows] = False
        like = series.iloc[spread_out(np.flatnonzero(present), 2000)]
        new = as_series(as_objects(fill.cells, python_type(like), like.tolist()), series.dtype)
        series = series.astype(new.dtype)
        series.iloc[fill.rows] = new.array
        return series


class ArrowGrid(FrameGrid):
    def __init__(self, table: pa.Table, origin: str) -> None:
        self.table = table
        columns = [_without_views(column) for column in table.columns]
        frame = pa.Table.from_arrays(columns, table.column_names).to_pandas(types_mapper=_pandas_type)
        super().__init__(frame, origin)
        index = (table.schema.pandas_metadata or {}).get("index_columns", ())
        self.index_columns = [position for position, name in enumerate(table.column_names) if name in index]

    def row_name(self, row: int) -> str:
        return f"row {row + 1}"

    def patched(self, patch: Patch) -> pa.Table:
        table = self.table
        for position, fill in patch.items():
            field, cells = table.field(position), pa.array(self._filled(position, fill))
            if pa.types.is_dictionary(field.type) and pa.types.is_dictionary(cells.type):
                parts = cells.indices.cast(field.type.index_type), cells.dictionary.cast(field.type.value_type)
                cells = pa.DictionaryArray.from_arrays(*parts, ordered=field.type.ordered)
            elif self.frame.dtypes.iloc[position].kind in "OU" and not pa.types.is_null(field.type):
                cells = cells.cast(field.type)
            table = table.set_column(position, field.with_type(cells.type), cells)
        return table


class ParquetGrid(ArrowGrid):
    def __init__(self, content: bytes, path: Path) -> None:
        import pyarrow.parquet as pq

        with reading(str(path), "Parquet"):
            # Spark's old time stamps reach years that nanoseconds cannot hold.
            stored = pq.ParquetFile(io.BytesIO(content), coerce_int96_timestamp_unit="us")
            limits.check_values([stored.metadata.num_rows, stored.metadata.num_columns], str(path))
            super().__init__(stored.read(), str(path))
        compression = stored.metadata.row_group(0).column(0).compression
        self.options = {
            "compression": {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(compression, compression),
            "use_deprecated_int96_timestamps": any(column.physical_type == "INT96" for column in stored.schema),
        }

    def can_patch(self, path: Path) -> bool:
        return suffix(path) in PARQUET

    def write(self, file: BinaryIO, patch: Patch, added: Mapping[str, Fill]) -> None:
        import pyarrow.parquet as pq

        table = self.patched(patch)
        for name, (rows, cells) in added.items():
            table = table.append_column(name, pa.array(pd.Series(cells, rows).reindex(range(len(table)))))
        pq.write_table(table, file, **self.options)


def python_type(series: pd.Series) -> type:
    """The type of most of its cells or, if it has none, the one that suits its dtype."""
    return usual_type(series.dropna().iloc[:2000].tolist(), PYTHON_TYPES.get(series.dtype.kind, str))


def as_series(cells: Sequence[Any], dtype: Any) -> pd.Series:
    """Returns the cells in this dtype, or in the nearest one that can hold them."""
    if isinstance(dtype, pd.CategoricalDtype):
        new = [cell for cell in dict.fromkeys(cells) if cell is not None and cell not in dtype.categories]
        dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if new else dtype
    elif isinstance(dtype, pd.ArrowDtype) and pa.types.is_decimal(kind := dtype.pyarrow_dtype):
        cells = [cell and round(Decimal(cell), kind.scale) for cell in cells]
    try:
        return pd.Series(cells, dtype=dtype)
    except (ValueError, TypeError, OverflowError):  # as for words in a column that is all NaN
        return pd.Series(cells, dtype=object)


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Casts Arrow's views of text and bytes, which Polars uses and pandas cannot read, to the plain types."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type in PLAIN_TYPES:
        return column.cast(pa.dictionary(pa.int32(), PLAIN_TYPES[kind.value_type], kind.ordered))
    return column.cast(PLAIN_TYPES[kind]) if kind in PLAIN_TYPES else column


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    return None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind)


def _raw_cells(series: pd.Series) -> RawCells:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels, codes = raw_cells([*dtype.categories, None]), series.cat.codes.to_numpy(np.int64)
        declared = list(map(text_of, dtype.categories)) if dtype.ordered else "categorical"
        return replace(levels, values=levels.values.take(codes % len(levels.values)), declared=declared)
    if dtype.kind in "iuf" and not isinstance(dtype, pd.SparseDtype):
        values = _whole(pa.array(series.astype(np.float32) if dtype.kind == "f" and dtype.itemsize < 4 else series))
        return RawCells(pc.if_else(pc.is_nan(values), None, values) if dtype.kind == "f" else values, mark=".")
    if dtype.kind in "bMm" or pd.api.types.infer_dtype(series) == "string":
        text = _whole(pa.array(series.astype("string"))).cast(TEXT)
        return RawCells(pc.utf8_trim_whitespace(text).fill_null(""))
    return raw_cells(series.tolist())


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
