"""The other tools that the table benchmarks run."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, IsolationForest
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from table_sets import classes_of

MICE = """
arguments <- commandArgs(TRUE)
table <- read.csv(arguments[1])
draws <- mice::mice(table, m = as.integer(arguments[3]), method = arguments[2], print = FALSE, seed = 0)
write.csv(mice::complete(draws, "long"), arguments[1], row.names = FALSE)
"""


def plain_fill(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.fillna(
        {name: cells.mode()[0] if name in classes_of(frame) else cells.mean() for name, cells in frame.items()}
    )


def through_vectors(imputer, frame: pd.DataFrame) -> pd.DataFrame:
    """Numbers are standardised, and classes one-hot."""
    classes, numbers = classes_of(frame), frame.select_dtypes("number")
    parts = [pd.get_dummies(frame[name]).astype(float).mask(frame[name].isna()) for name in classes]
    vectors = imputer.fit_transform(np.hstack([(numbers - numbers.mean()) / numbers.std(), *parts]))
    own, *chances = np.split(vectors, np.cumsum([part.shape[1] for part in (numbers, *parts)])[:-1], axis=1)
    filled = pd.DataFrame(own, columns=numbers.columns) * numbers.std() + numbers.mean()
    return filled.assign(
        **{name: part.columns[c.argmax(1)] for name, part, c in zip(classes, parts, chances, strict=True)}
    )


def forests(frame: pd.DataFrame) -> pd.DataFrame:
    """missForest's scheme, with 50 extremely randomised trees and four rounds. Leaves of one row do worse."""
    filled, classes = plain_fill(frame), classes_of(frame)
    for name in list(frame.columns[frame.isna().any()]) * 4:
        others, gaps = pd.get_dummies(filled.drop(columns=name)).to_numpy(float), frame[name].isna().to_numpy()
        forest = (ExtraTreesClassifier if name in classes else ExtraTreesRegressor)(
            50, min_samples_leaf=3, random_state=0
        )
        filled.loc[gaps, name] = forest.fit(others[~gaps], frame[name][~gaps]).predict(others[gaps])
    return filled


def boosted(frame: pd.DataFrame) -> pd.DataFrame:
    """Without mean matching, which draws a plausible value where this score wants the best one."""
    import miceforest

    kernel = miceforest.ImputationKernel(frame, mean_match_candidates=0, random_state=0)
    kernel.mice(3, min_data_in_leaf=5, num_threads=1)
    return kernel.complete_data()


IMPUTERS = {
    "10 neighbours": lambda frame: through_vectors(KNNImputer(n_neighbors=10), frame),
    "Linear, chained": lambda frame: through_vectors(IterativeImputer(max_iter=4, random_state=0), frame),
    "Forests": forests,
    "miceforest": boosted,
}


def mice(frame: pd.DataFrame, method: str, count: int) -> list[pd.DataFrame]:
    """Multiple imputation by R's mice."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "table.csv"), index=False)
        Path(folder, "mice.R").write_text(MICE)
        subprocess.run(["Rscript", Path(folder, "mice.R"), path, method, str(count)], check=True, capture_output=True)
        return [draw[frame.columns] for _, draw in pd.read_csv(path).groupby(".imp")]


def outlier_scores(train: np.ndarray, test: np.ndarray | None) -> dict[str, np.ndarray]:
    """Scores on standardised columns. Without `test`, they are of the training rows, without themselves."""
    scaler = StandardScaler().fit(train)
    train, test = scaler.transform(train), None if test is None else scaler.transform(test)
    distances = NearestNeighbors(n_neighbors=min(100, len(train) - 1)).fit(train).kneighbors(test)[0]
    forest = -IsolationForest(random_state=0).fit(train).score_samples(train if test is None else test)
    return {"5 neighbours": distances[:, :5].mean(1), "100th neighbour": distances[:, -1], "Isolation forest": forest}
