"""The table jobs as a scikit-learn estimator."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from iwae.base.progress import log
from iwae.rules import book
from iwae.sheets.columns import RARE
from iwae.sheets.frames import FrameGrid, as_series, python_type
from iwae.sheets.grid import Patch
from iwae.sheets.names import distinct_names, name_finder, tidy_name
from iwae.sheets.objects import as_objects
from iwae.tables.jobs import Jobs
from iwae.tables.opening import load_for_training
from iwae.tables.table import Table


class TableModel(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """One model of a table that fills its gaps, scores its rows and draws new ones.

    It takes a data frame or an array, with or without gaps, and gives back the same. Columns are matched by name.
    A fitted model holds weights and summaries of the columns, and no row or identifier.

    Args:
        types: Corrections of the columns' types, by name, as for `load_dataset`.
        na_values: Further marks for a gap, such as -999.
        columns: The columns to fill. By default, all that can be.
        rules: Further rules to keep, such as `total = price * count`.
        no_rules: Found rules to turn off: each as in `rules_`, or a column's name, or `all`.
        epochs: By default, chosen from the table's size.
        device: Where it trains and computes.
        random_state: Seeds training and every draw.

    Attributes:
        types_: Each column's type, by name.
        rules_: The rules that filled values, draws and samples keep, as text.
        errors_: A frame of each column's error on held-out cells, beside that of its mean or commonest class.
        run_: The trained model, which `iwae.save` stores for the commands' `--model`.
        nearness_: How near the model's samples came to the training rows, measured during `fit`.
    """

    def __init__(
        self,
        *,
        types: Mapping[str, str | Sequence[str]] | None = None,
        na_values: Sequence[str | float] | None = None,
        columns: Sequence[str | int] | None = None,
        rules: Sequence[str] | None = None,
        no_rules: Sequence[str] | None = None,
        epochs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.types, self.na_values, self.columns, self.epochs = types, na_values, columns, epochs
        self.rules, self.no_rules, self.device, self.random_state = rules, no_rules, device, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        frame, state = self._as_frame(X, reset=True), self.random_state
        self._seed = int(state if isinstance(state, numbers.Integral) else check_random_state(state).randint(2**31))
        self._from_array = not hasattr(X, "columns")
        data, table = load_for_training(frame, self.rules, self.no_rules, types=self.types, na_values=self.na_values)
        if doubts := table.to_fill(self.columns).doubts(with_gaps=self.columns is None):
            log.info(f"Filling will leave as they are:{doubts}")
        self._remember_types(frame if isinstance(frame, pd.DataFrame) else frame.to_pandas())
        self.run_ = Jobs.trained_on(data, self._seed, self.device, self.epochs).whole_run()
        self._jobs = Jobs(self.run_)
        self.types_ = {column.name: column.kind for column in self._jobs.columns}
        self.rules_, self.nearness_ = book.rule_texts(self._jobs.rules, self._jobs.modelled), self._jobs.nearness(None)
        errors = pd.DataFrame(self._jobs.errors, index=[column.name for column in self._jobs.modelled])
        self.errors_ = errors.drop(columns="column")
        return self

    def transform(self, X: Any) -> Any:
        """Returns X with its missing values imputed. It assumes that they are missing at random."""
        table = self._to_fill(X)
        filled = _like(X, _patched(table, self._jobs.fill(table).best()))
        output = getattr(self, "_sklearn_output_config", {}).get("transform", get_config()["transform_output"])
        if output == "default" or self._from_array or not hasattr(X, "columns"):
            return filled
        # scikit-learn will now give the columns the names that they had in `fit`, in that order.
        frame = filled if isinstance(filled, pd.DataFrame) else filled.to_pandas()
        find = name_finder(table.sheet.names or ())
        places = [find(name) for name in distinct_names(list(map(tidy_name, self._types)))]
        return frame.set_axis(range(frame.shape[1]), axis=1).reindex(columns=[-1 if i is None else i for i in places])

    def intervals(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """The low and the high ends, for the numeric columns. An observed cell is its own interval."""
        table = self._to_fill(X)
        typed = zip(table.cells, table.columns, strict=True)
        numeric = sorted(cells.position for cells, column in typed if cells.raw.is_numeric or not column.levels)
        low, high = (_patched(table, ends) for ends in self._jobs.fill(table).intervals(level))
        if isinstance(low, pd.DataFrame):
            return _like(X, low.iloc[:, numeric]), _like(X, high.iloc[:, numeric])
        return _like(X, low.select(numeric)), _like(X, high.select(numeric))

    def draws(self, X: Any, count: int = 5) -> list[Any]:
        """Returns so many copies of X, each with its missing values drawn anew, for multiple imputation."""
        table = self._to_fill(X)
        return [_like(X, _patched(table, drawn)) for drawn in self._jobs.fill(table).draws(count, self._seed)]

    def score_samples(self, X: Any) -> np.ndarray:
        """Returns minus the outlier `score` of `explain`. So lower is odder, as in scikit-learn."""
        return -self.explain(X)["score"].to_numpy()

    def explain(self, X: Any) -> pd.DataFrame:
        """Returns each row's outlier `score`, where higher is odder, and its `odd_cells` with the expected values."""
        table = self._read(X, keep_totals=True)
        return pd.DataFrame(self._jobs.scores(table), index=X.index if isinstance(X, pd.DataFrame) else None)

    def sample(self, count: int = 1, given: Mapping[str, Any] | None = None, random_state: int | None = None) -> Any:
        """Draws new rows, which are not private. Ids are numbered anew, and names and free text are left empty."""
        check_is_fitted(self)
        texts, _ = self._jobs.sample(count, self._seed if random_state is None else random_state, given)
        types, series = list(self._types.items()), {}
        for column, own in zip(self._jobs.columns, texts, strict=True):
            label, (dtype, kind) = types[column.number - 1]
            if isinstance(dtype, pd.CategoricalDtype):
                dtype = pd.CategoricalDtype(
                    as_objects([w for w in column.levels if w not in ("", RARE)], kind), dtype.ordered
                )
            series[label] = as_series(as_objects(own, kind), dtype)
        return pd.DataFrame(series).to_numpy() if self._from_array else pd.DataFrame(series)

    def _remember_types(self, frame: Any) -> None:
        """Each column's dtype and the Python type of its cells. The categories of a dtype may be people's names."""
        self._types = {}
        for label, series in frame.items():
            dtype = series.dtype
            dtype = pd.CategoricalDtype(ordered=dtype.ordered) if isinstance(dtype, pd.CategoricalDtype) else dtype
            self._types[label] = dtype, python_type(series)

    def _to_fill(self, X: Any) -> Table:
        return self._read(X, keep_totals=False).to_fill(self.columns)

    def _read(self, X: Any, keep_totals: bool) -> Table:
        check_is_fitted(self)
        return self._jobs.read(self._as_frame(X, reset=False), keep_totals)

    def _as_frame(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "columns") and (reset or not self._from_array):  # later frames are matched by name
            return validate_data(self, X, skip_check_array=True) if reset else X
        has_objects = getattr(X, "dtype", np.dtype(float)).kind in "OU"
        has_words = has_objects and any(isinstance(cell, str) for cell in np.ravel(X))
        kinds = {"dtype": None if has_words else [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
        values = validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **kinds)
        return pd.DataFrame(values, columns=None if reset else list(self._types)).infer_objects()

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if jobs := state.pop("_jobs", None):
            state["run_"] = jobs.whole_run()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_examples" in state:  # pickled by release 0.2, with cells in place of their types
            self._remember_types(state.pop("_examples"))
        super().__setstate__(dict.fromkeys(["columns", "rules", "no_rules"]) | state)
        if "run_" in state:
            self._jobs = Jobs(self.run_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.transformer_tags.preserves_dtype = True, ["float64", "float32"]
        return tags


def _patched(table: Table, patch: Patch) -> Any:
    assert isinstance(table.sheet.grid, FrameGrid)
    return table.sheet.grid.patched(patch)


def _like(X: Any, result: pd.DataFrame | pa.Table) -> Any:
    """As an array, a pandas frame, an Arrow table or a Polars frame, whichever X is."""
    if not hasattr(X, "columns"):
        return result.to_numpy()
    return result if isinstance(result, pd.DataFrame) or isinstance(X, pa.Table) else type(X)(result)
