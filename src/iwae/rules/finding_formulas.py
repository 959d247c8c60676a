"""Finding the sums, products and orders that a table's numbers keep.

A greedy robust regression, on the values and on their logarithms, proposes each equation. It counts only if it holds
to the rounding of the table, with coefficients that a person would write.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from iwae.rules.formulas import Formula, Term, unit_of
from iwae.rules.rows import Rows
from iwae.sheets.grid import spread_out

EXCEPTIONS = 0.03  # the share of rows that may break a rule, as slips of the pen do
FITTED_ROWS, MOST_TERMS, MOST_DIGITS = 500, 24, 6
FEWEST_ROWS, ROWS_FOR_A_TERM = 15, 3
LEAST_GAIN = 0.04  # the share of the residual's variance that a further term has to explain
COARSEST_ROUNDING = 0.05  # of the result's spread; beyond it, a close correlation could pass for an equation
FAR_OUT = 20.0  # spreads, from which a cell is left out of the fit


def find_equations(rows: Rows, numbers: Sequence[int]) -> list[Formula]:
    """Returns equations among these columns, of which none follows from the others."""
    fullest = np.isnan(rows.matrix(numbers)).sum(1).argsort(kind="stable")[:FITTED_ROWS]
    sample, equations = rows.take(fullest), []
    for in_logs in (False, True):
        fit, everything = _Fit(sample, numbers, in_logs), range(len(numbers))
        first = filter(None, (fit.equation_for(target, everything) for target in everything))
        # A near twin of a column can hide an equation from it, so each is tried again with every column as its result.
        related = dict.fromkeys(tuple(np.flatnonzero(weights).tolist()) for _, weights in first)
        found = filter(None, (fit.equation_for(target, own) for own in related for target in own))
        known = np.empty((0, len(numbers)))
        for equation, weights in sorted(found, key=lambda pair: fit.awkwardness(*pair)):
            both = np.vstack([known, weights / np.linalg.norm(weights)])
            if np.linalg.matrix_rank(both, tol=0.02) > len(known) and _holds(equation, rows):
                known = both
                equations.append(equation)
    return equations


def find_orders(rows: Rows, numbers: Sequence[int], equations: Sequence[Formula]) -> list[Formula]:
    """Returns the orders between columns, without those that follow from others or are part of an equation."""
    matrix, found = rows.matrix(numbers), {}
    some = matrix[spread_out(np.arange(len(matrix)), FITTED_ROWS)]
    for first, position in enumerate(numbers):
        reversals = (some[:, first, None] > some).sum(0)
        for second in np.flatnonzero(reversals <= 2 * EXCEPTIONS * len(some)).tolist():
            pair = position, numbers[second]
            kinds = {rows.columns[own].kind == "time" for own in pair}
            if first != second and len(kinds) == 1 and not any(set(pair) <= set(own.positions) for own in equations):
                found[pair] = _order(rows, *pair)
    orders = {pair: order for pair, order in found.items() if order}
    return [
        order
        for (low, high), order in orders.items()
        if not any((low, middle) in orders and (middle, high) in orders for middle in numbers)
    ]


def _order(rows: Rows, low: int, high: int) -> Formula | None:
    """An order is a rule where chance would often reverse it, and the differences end at zero as at a wall."""
    both = rows.matrix([low, high])
    first, second = both[np.isfinite(both).all(1)].T
    if len(first) < FEWEST_ROWS:
        return None
    step = max(rows.columns[own].resolution for own in (low, high))
    differences, by_chance = second - first, np.searchsorted(np.sort(second), first).mean() / len(first)
    reversals, kept = -differences[differences < 0], differences[differences >= 0]
    if np.count_nonzero(kept) < FEWEST_ROWS or len(reversals) > EXCEPTIONS * len(first):
        return None
    near, quartile, median = np.quantile(kept, [0.05, 0.25, 0.5])
    is_wall = (reversals <= max(quartile, step)).sum() <= max(1, 0.002 * len(first))
    are_of_one_size = (np.abs(first) > np.abs(second) / 2).mean() > 0.05
    are_close = are_of_one_size and (by_chance > 0.15 or (by_chance > 0.05 and near - step < median / 4))
    is_no_accident = by_chance * len(first) >= max(12, 10 * len(reversals))
    if not (is_wall and is_no_accident and (are_close or rows.columns[low].kind == "time")):
        return None
    avoids_ties = not (differences == 0).any() and (np.abs(differences - step) < step / 2).sum() >= 10
    return Formula(("column", low), "<" if avoids_ties else "<=", ("column", high))


class _Fit:
    """Regressions among the standardised columns of a sample, or among their logarithms."""

    def __init__(self, rows: Rows, numbers: Sequence[int], in_logs: bool) -> None:
        self.rows, self.numbers, self.in_logs = rows, numbers, in_logs
        units = np.array([unit_of(rows.columns[own]) for own in numbers])
        values, rounding = rows.matrix(numbers) / units, [rows.columns[own].resolution for own in numbers] / units
        if in_logs:
            values = np.where((values > 0) & (units == 1), values, np.nan)
            values, rounding = np.log(values), rounding * _moments(1 / values)[0]
        self.values, (centre, self.spread) = values, _moments(values)
        self.z, self.rounding = (values - centre) / self.spread, rounding / self.spread
        self.z[np.abs(self.z) > FAR_OUT] = np.nan

    def equation_for(self, target: int, among: Sequence[int]) -> tuple[Formula, np.ndarray] | None:
        """Returns the equation with the fewest exceptions, and each column's weight in it."""
        terms, z, best, fewest = list[int](), self.z[~np.isnan(self.z[:, target])], None, np.inf
        while len(z) >= FEWEST_ROWS + ROWS_FOR_A_TERM * len(terms) and fewest:
            design = np.column_stack([np.ones(len(z)), z[:, terms]])
            slopes, residuals, kept = _trimmed_fit(design, z[:, target])
            allowed = min(self.rounding[target] + np.abs(slopes[1:]) @ self.rounding[terms], COARSEST_ROUNDING)
            if residuals[kept].std() <= allowed:
                weights = np.zeros(len(self.numbers))
                weights[terms] = np.where(np.abs(slopes[1:]) > allowed / 2, slopes[1:], 0)
                equation = self._plain_equation(target, weights * self.spread[target] / self.spread)
                if equation and (exceptions := equation.broken(self.rows).sum()) < fewest:
                    weights *= [own in equation.positions for own in self.numbers]
                    best, fewest = (equation, weights - (np.arange(len(weights)) == target)), exceptions
                kept[:] = True  # a term that is seldom other than zero shows only in the exceptions
            left = [own for own in among if own != target and own not in terms]
            gains = _gains(design[kept], z[kept][:, left], residuals[kept])
            if len(terms) == MOST_TERMS or gains.max(initial=0) < max(LEAST_GAIN, 8 / len(z)):
                break
            terms.append(left[gains.argmax()])
            z = z[~np.isnan(z[:, terms[-1]])]
        return best

    def awkwardness(self, equation: Formula, weights: np.ndarray) -> tuple[float, ...]:
        """Ranks the ways to write one equation: the most precise first, and `total = a + b` before `a = total - b`."""
        result = equation.positions[0]
        coarseness = round(np.log10(self.rounding[self.numbers.index(result)]))
        return (
            len(equation.positions),
            coarseness,
            (weights < 0).sum(),
            len(str(equation.right)),
            equation.loose,
            -result,
        )

    def _plain_equation(self, target: int, slopes: np.ndarray) -> Formula | None:
        """Tries the coefficients with ever more digits. In a product they are small whole powers."""
        if self.in_logs and (np.abs(slopes := slopes.round()).max() > 3 or np.abs(slopes).sum() < 2):
            return None
        if not len(terms := np.flatnonzero(slopes)):
            return None
        # The rounding of many factors adds up, until a mere approximation would pass.
        manners = (False,) if self.in_logs and np.abs(slopes).sum() > 3 else (False, True)
        for loose, digits in itertools.product(manners, range(1, MOST_DIGITS + 1)):
            rounded = np.array([_significant(slope, digits) for slope in slopes[terms]])
            rest = self.values[:, target] - self.values[:, terms] @ rounded
            rest = float(np.median(rest[~np.isnan(rest)]))
            parts = {self.numbers[int(term)]: float(slope) for term, slope in zip(terms, rounded, strict=True)}
            for constant in (1.0, np.exp(rest)) if self.in_logs else (0.0, rest):
                right = (_product if self.in_logs else _sum)(parts, _significant(constant, digits))
                if _holds(equation := Formula(("column", self.numbers[target]), "=", right, loose), self.rows):
                    return equation
        return None


def _holds(equation: Formula, rows: Rows) -> bool:
    """Whether nearly all rows keep it, and that says more than a close correlation would."""
    values, result = rows.matrix(equation.positions), equation.positions[0]
    values, step = values[tested := np.isfinite(values).all(1)], rows.columns[result].resolution
    exceptions = (broken := equation.broken(rows)[tested]).sum()
    if exceptions > EXCEPTIONS * len(values) or len(values) < FEWEST_ROWS:
        return False
    solved = equation.solved(rows, result)
    # Slips of the pen lie anywhere. Exceptions just outside the rounding are the tail of a correlation.
    is_wall = (np.abs(solved[tested] - values[:, 0])[broken] < 2.5 * step).sum() <= max(0.002 * len(values), 1)
    beside = solved + max(6 * step, 0.01 * _moments(values[:, :1])[1][0])
    is_precise = equation.broken(replace(rows, values=rows.values | {result: beside}))[tested].mean() > 0.5
    each_varies = (values != np.median(values, 0)).sum(0).min() >= 10 * max(exceptions, 1)
    return bool(is_wall and is_precise and each_varies)


def _moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and a spread that a few wild cells do not move."""
    centres, spreads = [], []
    for own in values.T:
        own = own[~np.isnan(own)] if np.isfinite(own).any() else np.zeros(1)
        low, centre, high = np.quantile(own, [0.1, 0.5, 0.9])
        centres.append(centre)
        spreads.append((high - low) / 2.5 or own.std() or 1.0)
    return np.array(centres), np.array(spreads)


def _trimmed_fit(design: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares without the rows that fit worst. Returns the slopes, all residuals, and which rows were kept."""
    kept, last = np.ones(len(y), bool), int(len(y) * (1 - 1.5 * EXCEPTIONS)) - 1
    for _ in range(3):
        slopes = _least_squares(design[kept]) @ y[kept]
        sizes = np.abs(residuals := y - design @ slopes)
        kept = sizes <= np.partition(sizes, last)[last] + 1e-9
    return slopes, residuals, kept


def _gains(design: np.ndarray, candidates: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The share of the residuals' variance that each candidate would explain, in the rows where it has a value."""
    present, solver = ~np.isnan(candidates), _least_squares(design)
    fitted = np.zeros_like(candidates)
    for _ in range(1 if present.all() else 4):
        fitted = design @ (solver @ np.where(present, candidates, fitted))
    news = np.where(present, candidates - fitted, 0)
    gains = (residuals @ news) ** 2 / (np.square(news).sum(0) * (residuals**2 @ present) + 1e-9)
    return gains * (present.sum(0) >= FEWEST_ROWS + ROWS_FOR_A_TERM * design.shape[1])


def _least_squares(design: np.ndarray) -> np.ndarray:
    return np.linalg.solve(design.T @ design + 1e-11 * np.eye(design.shape[1]), design.T)


def _significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _sum(parts: dict[int, float], constant: float) -> Term:
    def scaled(position: int, size: float) -> Term:
        return ("column", position) if size == 1 else ("*", ("number", size), ("column", position))

    signed = [(slope, scaled(position, abs(slope))) for position, slope in parts.items()]
    return _chain([*signed, *[(constant, ("number", abs(constant)))] * (constant != 0)], "+-", 0.0)


def _product(parts: dict[int, float], factor: float) -> Term:
    def raised(position: int, power: float) -> Term:
        return ("column", position) if power == 1 else ("^", ("column", position), ("number", power))

    signed = [(power, raised(position, abs(power))) for position, power in parts.items()]
    return _chain([*[(1.0, ("number", factor))] * (factor != 1), *signed], "*/", 1.0)


def _chain(signed: list[tuple[float, Term]], operators: str, neutral: float) -> Term:
    """Joins the positive terms with the first operator, and then the negative ones with the second."""
    first, *added = [term for sign, term in signed if sign > 0] or [("number", neutral)]
    steps = [(operators[0], term) for term in added] + [(operators[1], term) for sign, term in signed if sign < 0]
    return reduce(lambda whole, step: (step[0], whole, step[1]), steps, first)
