"""`load_dataset`: the one way in for built-in sets and users' data."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from iwae.base.errors import IwaeError
from iwae.base.validation import check, check_choice
from iwae.data.dataset import Data, likelihood_name
from iwae.data.readers.assemble import assemble_splits
from iwae.data.readers.builtin import BUILTIN
from iwae.data.readers.examples import Request
from iwae.data.readers.matching import training_options
from iwae.data.readers.options import DataOptions
from iwae.data.schema import Schema


def load_dataset(
    source: Any,
    *,
    validation: Any = None,
    test: Any = None,
    likelihood: Any = None,
    id_column: str | int | None = None,
    label_column: str | int | None = None,
    split_column: str | int | None = None,
    ignore_columns: Sequence[str | int] | None = None,
    validation_fraction: float = 0.1,
    test_fraction: float = 0.1,
    split_seed: int = 0,
    key: str | None = None,
    image_shape: Sequence[int] | None = None,
    transpose: bool | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na_values: Sequence[str | float] | None = None,
    types: Mapping[str, str | Sequence[str]] | None = None,
) -> Data:
    """Loads a data set, splits it and chooses its likelihood.

    A column is given by its name or, where there is no header, by its number from 1. In a file of several arrays,
    `id_column`, `label_column` and `split_column` may name another array.

    Args:
        source: `mnist`, `omniglot`, `mnist_fixed` or `fashion_mnist`, which take only `likelihood`; the path of a
            table (CSV, Excel, Parquet), of arrays (.npy, .npz, .mat, IDX, HDF5) or of a folder; or an array, tensor,
            data frame or PyTorch `Dataset`.
        validation: A source of validation examples, in place of a share of `source`.
        test: A source of test examples, in place of a share of `source`.
        likelihood: `bernoulli`, `gaussian`, `discretised`, `negative_binomial`, `mixed` (one for each column), or a
            subclass of `iwae.Likelihood`. By default, chosen from the values.
        id_column: Names each example. It stays out of the model, and stays text.
        label_column: Classes, for exports and plots. It stays out of the model.
        split_column: Holds `train`, `validation` or `test` for each row.
        ignore_columns: Further columns to leave out.
        validation_fraction: The share held out for validation when no such split is given; 0 for none.
        test_fraction: The share held out for testing when no such split is given; 0 for none.
        split_seed: Seeds the held-out rows, and the order of the training rows.
        key: The array, or the sheet, to read from a file that holds several.
        image_shape: `[height, width]` or `[channels, height, width]` of each example. A folder's images are resized.
        transpose: Whether an array's examples lie along its last axis (its columns), rather than its first.
        header: Whether a table's first row names its columns. Needed only if the names are numbers.
        decimal: A table's decimal mark, `.` or `,`. Needed only if every number could be read both ways.
        encoding: A text table's, where the one that is found is wrong.
        na_values: Further marks for a missing cell, such as -999 or `n.d.`.
        types: By column: a type's name, a time's format, or an ordinal's levels in order.
    """
    arguments = locals() | {"likelihood": likelihood_name(likelihood)}
    options = check(DataOptions, {name: arguments[name] for name in DataOptions.model_fields})
    if not names_builtin(source):
        data = Data(*assemble_splits(source, validation, test, Request(options)))
    elif validation is not None or test is not None:
        raise IwaeError(f"{source} has its own splits. Leave out validation and test, or give your own data.")
    else:
        options.check_builtin(source)
        data = BUILTIN[source]()
    return Data(data.train, data.validation, data.test, likelihood=likelihood)


def load_like(source: Path, schema: Schema, sheet: Any = None, **options: Any) -> Data:
    """A source with the splits that training's options give it. Its columns keep the model's types."""
    checked = check(DataOptions, training_options(schema) | options)
    data = Data(*assemble_splits(source, None, None, Request(checked, table=schema.table, sheet=sheet)))
    if schema.table and data.schema.columns != schema.columns:
        raise IwaeError(f"{source} has other columns than the model's table, or has them in another order.")
    return data


def training_data(source: Path, schema: Schema, sheet: Any = None, **options: Any) -> Data | None:
    """Returns the splits that training had, or None if the model was not trained on this source."""
    with suppress(IwaeError):
        data = load_like(source, schema, sheet, **options)
        if data.schema.train_hash == schema.train_hash:
            return data
    return None


def names_builtin(source: Any) -> bool:
    """A built-in name wins over a folder of that name, which `./mnist` reaches."""
    if not isinstance(source, str):
        return False
    if source in BUILTIN:
        return True
    if not any(mark in source for mark in (".", "/", os.sep)) and not (source and Path(source).exists()):
        try:
            check_choice("dataset", source, list(BUILTIN))
        except IwaeError as error:
            raise IwaeError(f"{error} For your own data, give the path of a file or folder that exists.") from None
    return False
