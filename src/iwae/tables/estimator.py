"""The table jobs as a scikit-learn estimator."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from iwae.tables import frames
from iwae.tables.jobs import Jobs
from iwae.tables.table import Table


class TableModel(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """One model of a table that fills its gaps, scores its rows and draws new ones.

    It takes a data frame or an array, with or without gaps, and gives back the same.

    Args:
        types: Corrections of the columns' types, by name, as for `load_dataset`.
        na_values: Further marks for a gap, such as -999.
        epochs: By default, chosen from the table's size.
        device: Where it trains and computes.
        random_state: Seeds training and every draw.

    Attributes:
        types_: Each column's type, by name.
        run_: The trained model, which `iwae.save` stores for the commands' `--model`.
        nearness_: After `sample`: how near its rows came to the training rows.
    """

    def __init__(
        self,
        *,
        types: Mapping[str, str | Sequence[str]] | None = None,
        na_values: Sequence[str | float] | None = None,
        epochs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.types, self.na_values, self.epochs = types, na_values, epochs
        self.device, self.random_state = device, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        frame, state = self._as_frame(X, reset=True), self.random_state
        self._seed = int(state if isinstance(state, numbers.Integral) else check_random_state(state).randint(2**31))
        self._jobs = Jobs.trained_on(
            frame, self._seed, self.device, self.epochs, types=self.types, na_values=self.na_values
        )
        self._from_array = not hasattr(X, "columns")
        self._examples = {
            label: frame[label].dropna().iloc[:5000].copy() for label in frame.columns
        }  # of each column's type
        self.run_, self.types_ = self._jobs.run, {column.name: column.kind for column in self._jobs.columns}
        return self

    def transform(self, X: Any) -> Any:
        """X with its gaps filled. It assumes that they are missing at random."""
        return _like(X, frames.filled_frame(table := self._read(X), self._jobs.filled(table)))

    def intervals(self, X: Any, level: float = 0.9) -> tuple[Any, Any]:
        """The low and the high ends, for the numeric columns. An observed cell is its own interval."""
        table = self._read(X)
        frame, ends = table.sheet.frame, self._jobs.intervals(table, level)
        sides = [frames.filled_frame(table, side) for side in ends]
        numeric = [
            own.column
            for own, column in zip(table.cells, table.columns, strict=True)
            if frame.dtypes.iloc[own.column].kind in "iufmM" or not column.levels
        ]
        low, high = (_like(X, side.iloc[:, sorted(numeric)]) for side in sides)
        return low, high

    def draws(self, X: Any, count: int = 5) -> list[Any]:
        """So many copies of X, each with its gaps drawn anew, for multiple imputation."""
        table = self._read(X)
        return [_like(X, frames.filled_frame(table, values)) for values in self._jobs.draws(table, count, self._seed)]

    def score_samples(self, X: Any) -> np.ndarray:
        """As in scikit-learn, lower is odder: minus the `score` of `explain`."""
        x = self._read(X).x
        return -self._jobs.scorer.score(x).scores.numpy()

    def explain(self, X: Any) -> pd.DataFrame:
        """Each row's `score`, where higher is odder, and its `odd_cells` with the values expected there."""
        table = self._read(X)
        return pd.DataFrame(self._jobs.scores(table.x), index=table.sheet.frame.index)

    def sample(self, count: int = 1, given: Mapping[str, Any] | None = None, random_state: int | None = None) -> Any:
        """New rows, which are not private. Ids are numbered anew, and free text is left empty."""
        check_is_fitted(self)
        values, self.nearness_ = self._jobs.sample(count, self._seed if random_state is None else random_state, given)
        frame = frames.sampled_frame(values, self._jobs.columns, like=self._examples)
        return frame.to_numpy() if self._from_array else frame

    def _read(self, X: Any) -> Table:
        check_is_fitted(self)
        return self._jobs.read(self._as_frame(X, reset=False))

    def _as_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if hasattr(X, "columns") and (reset or not self._from_array):  # later frames are matched by name
            frame = X if isinstance(X, pd.DataFrame) else X.to_pandas()
            return validate_data(self, frame, skip_check_array=True) if reset else frame
        worded = getattr(X, "dtype", np.dtype(float)).kind in "OU" and any(
            isinstance(cell, str) for cell in np.ravel(X)
        )
        kinds = {"dtype": None if worded else [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
        values = validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **kinds)
        return pd.DataFrame(values, columns=None if reset else list(self._examples)).infer_objects()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.transformer_tags.preserves_dtype = True, ["float64", "float32"]
        return tags


def _like(X: Any, frame: pd.DataFrame) -> Any:
    return frame if hasattr(X, "columns") else frame.to_numpy()
