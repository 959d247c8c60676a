"""Whether 95% intervals after multiple imputation hold a population's true means and slopes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from table_peers import mice
from table_sets import read_from_r

import iwae

ROWS, DRAWS = 400, 10
METHODS = ("No gaps", "iwae", "pmm", "cart")


class Population(NamedTuple):
    table: pd.DataFrame  # the outcome first, then the three columns that lose cells
    predictors: int  # so many columns after the outcome


def populations(folder: Path) -> dict[str, Population]:
    """The last was kept back from tuning."""
    rng = np.random.default_rng(0)
    causes = rng.standard_normal((100_000, 12)) + 0.5 * rng.standard_normal((100_000, 1))
    outcome = causes[:, :4] @ [0.2, 0.15, 0.1, 0.3] + rng.standard_normal(len(causes))
    magic, prices = pd.read_csv(folder / "magic.csv"), read_from_r("Ecdat", "Computers")
    magic["class"], wages = magic["class"] == magic["class"][0], read_from_r("AER", "CPS1988").query("experience >= 0")
    prices[["cd", "multi", "premium"]] = prices[["cd", "multi", "premium"]] == "yes"
    wages = wages.assign(
        wage=np.log(wages["wage"]).round(3), **{name: wages[name] == "yes" for name in ("smsa", "parttime")}
    )

    def arranged(table: pd.DataFrame, *first: str) -> Population:
        table = table.select_dtypes(["number", "bool"])
        return Population(table[[*first, *table.columns.drop(list(first))]].astype(float), len(first) - 1)

    return {
        "magic": arranged(magic, "fSize", "fConc", "fDist", "fAlpha", "fLength"),
        "prices": arranged(prices, "price", "speed", "hd", "ram", "screen", "trend"),
        "simulated": Population(pd.DataFrame(np.column_stack([outcome, causes]).round(3)).add_prefix("c"), 4),
        "wages": arranged(wages, "wage", "education", "experience", "parttime", "smsa"),
    }


def study(population: Population, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns some rows, and the same with 40% of three columns missing, by the outcome and another column."""
    rng = np.random.default_rng(seed)
    rows = population.table.iloc[rng.integers(len(population.table), size=ROWS)].reset_index(drop=True)
    outcome, other = stats.zscore(rows.iloc[:, [0, 4]].to_numpy()).T
    shown = rows.copy()
    for name, (first, second) in zip(rows.columns[1:4], [(1, 0.5), (-0.7, 0.7), (0.7, -0.5)], strict=True):
        shown.loc[rng.logistic(size=ROWS) < first * outcome + second * other - 0.5, name] = np.nan
    return rows, shown


def estimates(table: pd.DataFrame, predictors: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns three means and the slopes of a linear regression, and their variances by the sandwich formula."""
    values = table.to_numpy(float)
    design = np.column_stack([np.ones(len(values)), values[:, 1 : predictors + 1]])
    slopes = (solver := np.linalg.pinv(design)) @ values[:, 0]
    residuals = (values[:, 0] - design @ slopes) / (1 - (design * solver.T).sum(1))
    variances = np.append(values[:, 1:4].var(0, ddof=1) / len(values), (solver**2 @ residuals**2)[1:])
    return np.append(values[:, 1:4].mean(0), slopes[1:]), variances


def pooled(draws: list[pd.DataFrame], population: Population) -> np.ndarray:
    """Returns whether each 95% interval by Rubin's rules holds the truth, and its half width."""
    values, variances = np.array([estimates(draw, population.predictors) for draw in draws]).transpose(1, 0, 2)
    between = (1 + 1 / len(draws)) * values.var(0, ddof=1) if len(draws) > 1 else 0
    total = variances.mean(0) + between
    freedom = 1 / ((between / total) ** 2 / max(len(draws) - 1, 1) + 1 / ROWS)
    half_width = stats.t.ppf(0.975, freedom) * np.sqrt(total)
    return np.array([np.abs(values.mean(0) - estimates(*population)[0]) <= half_width, half_width])


def one_study(population: Population, seed: int, method: str) -> np.ndarray:
    rows, shown = study(population, seed)
    if method == "iwae":
        return pooled(iwae.TableModel(random_state=seed).fit(shown).draws(shown, DRAWS), population)
    return pooled([rows] if method == "No gaps" else mice(shown, method, DRAWS), population)
