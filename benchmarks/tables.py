"""Imputation, outlier scores and samples, beside scikit-learn, miceforest and PyOD. docs/tables.md has the method.

It needs `pip install miceforest pyod`, and a folder of the public data sets: see `read_tables` and `outliers`.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler
from timing import print_header, print_machine, print_row

import iwae

OUTLIER_SETS = ("annthyroid", "cardio", "ionosphere", "mammography", "satellite", "vowels")


def read_adult(path: Path) -> pd.DataFrame:
    frame = pd.read_csv(path, header=None, skipinitialspace=True, na_values="?", comment="|").add_prefix("c")
    return frame.assign(c14=frame["c14"].str.rstrip("."))


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    heart = pd.read_csv(folder / "heart.data", header=None, sep=None, engine="python", na_values="?")
    tables = {
        "banknote": pd.read_csv(folder / "banknote.csv", header=None).iloc[:, :4],
        "breast": pd.read_csv(folder / "breast.csv").iloc[:, 2:],
        "red_wine": pd.read_csv(folder / "red_wine.csv", header=None),
        "penguins": pd.read_csv(folder / "penguins.csv"),
        "german_credit": pd.read_csv(folder / "german_credit.csv"),
        "heart": heart.astype(dict.fromkeys((1, 2, 5, 6, 8, 10, 12), "category")),
        "letter": pd.read_csv(folder / "letter.csv")[:5000],
        "adult": read_adult(folder / "adult-train.csv")[:5000],
    }
    return {
        name: frame.astype(dict.fromkeys(classes_of(frame), "category")).set_axis(
            [f"c{i}" for i in range(frame.shape[1])], axis=1
        )
        for name, frame in tables.items()
    }


def classes_of(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number"))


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


def mice(frame: pd.DataFrame) -> pd.DataFrame:
    """Without mean matching, which draws a plausible value where this score wants the best one."""
    import miceforest

    kernel = miceforest.ImputationKernel(frame, mean_match_candidates=0, random_state=0)
    kernel.mice(3, min_data_in_leaf=5, num_threads=1)
    return kernel.complete_data()


IMPUTERS = {
    "10 neighbours": lambda frame: through_vectors(KNNImputer(n_neighbors=10), frame),
    "Linear, chained": lambda frame: through_vectors(IterativeImputer(max_iter=4, random_state=0), frame),
    "Forests": forests,
    "miceforest": mice,
}


def relative_error(filled: pd.DataFrame, truth: pd.DataFrame, shown: pd.DataFrame) -> float:
    def error(values: pd.DataFrame, name: str) -> float:
        hidden = shown[name].isna() & truth[name].notna()
        guess, true = values[name][hidden], truth[name][hidden]
        return (
            (guess.astype(object) != true.astype(object)).mean()
            if name in classes_of(truth)
            else ((guess - true) ** 2).mean() ** 0.5
        )

    plain = plain_fill(shown)
    return float(np.mean([error(filled, name) / error(plain, name) for name in truth]))


def hidden_from(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.3)


def print_with_mean(rows, pattern: str) -> None:
    figures = []
    for name, own in rows:
        figures.append(own)
        print_row(name, *map(pattern.format, own))
    print_row("Mean", *map(pattern.format, np.mean(figures, axis=0)))


def imputation(folder: Path) -> None:
    def figures(truth: pd.DataFrame) -> list[float]:
        model = iwae.TableModel().fit(shown := hidden_from(truth))
        (low, high), numbers = model.intervals(shown, 0.9), truth.select_dtypes("number")
        inside = ((low[numbers.columns] <= numbers) & (numbers <= high[numbers.columns])).to_numpy()
        covered = inside[(shown[numbers.columns].isna() & numbers.notna()).to_numpy()].mean()
        return [relative_error(model.transform(shown), truth, shown), covered]

    print_header("Table", "iwae", "Inside its 90% intervals")
    print_with_mean(((name, figures(truth)) for name, truth in read_tables(folder / "tables").items()), "{:.3f}")


def peers(folder: Path) -> None:
    def figures(truth: pd.DataFrame) -> list[float]:
        return [relative_error(fill(hidden_from(truth)), truth, hidden_from(truth)) for fill in IMPUTERS.values()]

    print_header("Table", *IMPUTERS)
    print_with_mean(((name, figures(truth)) for name, truth in read_tables(folder / "tables").items()), "{:.3f}")


def outliers(folder: Path) -> None:
    """ADBench's files, with `X`, and `y` = 1 for an anomaly."""
    from pyod.models import ecod, gmm, iforest, knn

    def figures(name: str) -> list[float]:
        stored = np.load(folder / f"anomaly/{name}.npz")
        x, odd = stored["X"], stored["y"] == 1
        usual = np.random.default_rng(0).permutation(np.flatnonzero(~odd))
        train, test = usual[: len(usual) // 2], np.append(usual[len(usual) // 2 :], np.flatnonzero(odd))
        scaled = StandardScaler().fit(x[train]).transform(x)
        detectors = knn.KNN(method="mean"), iforest.IForest(random_state=0), gmm.GMM(4, random_state=0), ecod.ECOD()
        scores = [detector.fit(scaled[train]).decision_function(scaled[test]) for detector in detectors]
        return [
            100 * roc_auc_score(odd[test], s)
            for s in (-iwae.TableModel().fit(x[train]).score_samples(x[test]), *scores)
        ]

    print_header("Set", "iwae", "5 neighbours", "Isolation forest", "4 Gaussians", "ECOD")
    print_with_mean(((name, figures(name)) for name in OUTLIER_SETS), "{:.1f}")


def samples(folder: Path) -> None:
    train, test = (read_adult(folder / f"tables/adult-{part}.csv") for part in ("train", "test"))
    model = iwae.TableModel().fit(train)
    both = pd.concat([test, model.sample(len(test))], ignore_index=True)
    both = both.astype(dict.fromkeys(classes_of(both), "category"))
    score = cross_val_score(HistGradientBoostingClassifier(), both, both.index < len(test), cv=3, scoring="roc_auc")
    print(f"AUROC of real against sampled: {score.mean():.3f}. {model.nearness_}")


def time_the_command(shown: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        shown.to_csv(path := Path(folder, "table.csv"), index=False)
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "iwae", "impute", path, "--out", path.with_stem("filled")], check=True)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"iwae impute on {len(shown):,} x {shown.shape[1]}: {seconds:.0f} s, {peak:.1f} GiB")


def small(folder: Path) -> None:
    time_the_command(hidden_from(read_tables(folder / "tables")["adult"]))


def large(_: Path) -> None:
    """A million rows of 45 numbers and 5 classes from 8 causes, with a tenth of the cells empty."""
    rng = np.random.default_rng(0)
    values = np.tanh(rng.standard_normal((10**6, 8), np.float32) @ rng.standard_normal((8, 50), np.float32) / 2)
    frame = pd.DataFrame((values + rng.standard_normal(values.shape, np.float32) / 10).round(3)).add_prefix("c")
    frame = frame.assign(**{name: pd.cut(frame[name], 4, labels=list("abcd")) for name in frame.columns[:5]})
    time_the_command(frame.mask(rng.random(frame.shape, np.float32) < 0.1))


def main() -> None:
    parts = {part.__name__: part for part in (imputation, peers, outliers, samples, small, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds tables/ and anomaly/")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of the peers
    print_machine()
    for name in options.only:
        parts[name](options.folder)


if __name__ == "__main__":
    main()
