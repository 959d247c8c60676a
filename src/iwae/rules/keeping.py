"""Keeping the rules in filled cells, draws and samples.

A gap that the rules decide is computed. The others take the model's proposal, one column after another with causes
first, or else the nearest value that breaks no rule.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from iwae.rules.formulas import Formula
from iwae.rules.lookups import Lookup, SameWithin, leaves_empty
from iwae.rules.rows import EMPTY, Rows
from iwae.sheets.columns import CLASSES

Rule = Formula | Lookup | SameWithin
Ranking = Callable[[int, np.ndarray], np.ndarray]
"""(a column of classes, some rows) -> for each of those rows, the levels from the most wanted to the least"""

ROWS_AT_ONCE = 10_000
STEPS_AWAY = np.concatenate([np.arange(1, 25), 24 * 1.5 ** np.arange(1, 40)])


def deduced(rules: Sequence[Rule], rows: Rows) -> list[np.ndarray]:
    """Returns all columns, with the gaps that the rules decide computed. A cell that does not apply stays NaN."""
    _deduce(rules, own := _ruled_copy(rules, rows), own.values)
    return _merged(rows.values, own)


def completed(rules: Sequence[Rule], rows: Rows, proposals: Sequence[np.ndarray], ranking: Ranking) -> list[np.ndarray]:
    """Returns all columns without gaps, but for the cells that do not apply. `proposals` hold the known cells too."""
    rules = [*rules, *_implied_orders(rules)]
    _deduce(rules, own := _ruled_copy(rules, rows), own.values)
    for position in _causes_first(rules, own):
        while len(gaps := _one_gap_of_each_group(rules, own, position)):
            for part in np.array_split(gaps, len(gaps) // ROWS_AT_ONCE + 1):
                own.values[position][part] = _allowed(rules, own, position, part, proposals[position][part], ranking)
            _deduce(rules, own, [position])
    return _merged(dict(enumerate(proposals)), own)


def _ruled_copy(rules: Sequence[Rule], rows: Rows) -> Rows:
    return replace(rows, values={own: rows.values[own].copy() for rule in rules for own in rule.positions})


def _merged(values: dict[int, np.ndarray], ruled: Rows) -> list[np.ndarray]:
    return list(
        (values | {position: np.where(own == EMPTY, np.nan, own) for position, own in ruled.values.items()}).values()
    )


def _deduce(rules: Sequence[Rule], rows: Rows, changed: Collection[int]) -> set[int]:
    """Computes what follows from the changed columns, in place. Returns those, and the columns that followed."""
    touched, latest = set(changed), set(changed)
    while latest:
        due, latest = [rule for rule in rules if latest.intersection(rule.positions)], set()
        for rule in sorted(due, key=lambda rule: not leaves_empty(rule)):
            for position, values in rule.decided(rows).items():
                if (found := np.isnan(rows.values[position]) & ~np.isnan(values)).any():
                    rows.values[position][found] = values[found]
                    latest.add(position)
        touched |= latest
    return touched


def _allowed(
    rules: Sequence[Rule], rows: Rows, position: int, gaps: np.ndarray, proposed: np.ndarray, ranking: Ranking
) -> np.ndarray:
    """Returns the first value for each of these gaps that breaks no rule. Where all do, the proposal stays."""
    before, chosen = replace(rows, groups={}).take(gaps), proposed.copy()
    left = np.flatnonzero(_breaks_a_rule(rules, before, position, proposed))
    if not len(left):
        return chosen
    if rows.columns[position].kind in CLASSES:
        candidates = ranking(position, gaps[left]).astype(float)
    else:
        candidates = _numbers_near(rules, before.take(left), position, proposed[left])
    while len(left) and candidates.shape[1]:
        tried = candidates[:, : max(1, ROWS_AT_ONCE // len(left))]  # several for each row, where few rows are left
        trials = before.take(left.repeat(tried.shape[1]))
        fits = np.isfinite(tried) & ~_breaks_a_rule(rules, trials, position, tried.ravel()).reshape(tried.shape)
        found = fits.any(1)
        chosen[left[found]] = tried[found, fits[found].argmax(1)]
        left, candidates = left[~found], candidates[~found, tried.shape[1] :]
    return chosen


def _breaks_a_rule(rules: Sequence[Rule], before: Rows, position: int, values: np.ndarray) -> np.ndarray:
    """Whether these values, or those that follow from them, break a rule that the row has kept so far."""
    after = replace(before, values={own: cells.copy() for own, cells in before.values.items()} | {position: values})
    touched, fails = _deduce(rules, after, [position]), np.zeros(len(values), bool)
    for rule in rules:
        if touched.intersection(rule.positions) and (broken := rule.broken(after)).any():
            fails |= broken & ~rule.broken(before)
    for own in touched - {position}:
        column, computed = before.columns[own], np.where(np.isnan(before.values[own]), after.values[own], np.nan)
        if column.rare:  # the model cannot name the word that would follow
            fails |= computed == len(column.levels) - 1
        elif not column.levels:
            fails |= computed <= 0 if column.low > 0 else (computed < 0) & (column.low == 0)
            fails |= np.isfinite(computed) & ~np.isin(computed, column.grid) if column.grid else False
    return fails


def _numbers_near(rules: Sequence[Rule], rows: Rows, position: int, proposed: np.ndarray) -> np.ndarray:
    """[rows, candidates]. A proposal beyond a bound is first mirrored there, so that values do not pile up on it."""
    column, own = rows.columns[position], [rule for rule in rules if position in rule.positions]
    bounds = [rule.solved(rows, position) for rule in own if isinstance(rule, Formula)]
    keys = [case[0] for rule in own if isinstance(rule, Lookup) and rule.key == position for case in rule.cases]
    listed = np.array([key for key in [*keys, *column.grid, 0.0] if column.low <= key <= column.high])
    ladder = column.step * STEPS_AWAY[column.step * STEPS_AWAY <= max(column.high - column.low, column.step)]
    inside = np.column_stack([np.tile(listed, (len(rows), 1)), proposed[:, None] + np.append(ladder, -ladder)])
    at_bounds = [bound + steps * column.resolution for bound in bounds for steps in (0, 1, -1)]
    near = np.column_stack([column.nearest_valid(inside), *at_bounds])
    near = np.take_along_axis(near, np.abs(near - proposed[:, None]).argsort(1, kind="stable"), 1)
    return np.column_stack([*(column.nearest_valid(2 * bound - proposed) for bound in bounds), near])


def _one_gap_of_each_group(rules: Sequence[Rule], rows: Rows, position: int) -> np.ndarray:
    """A person's first gap is chosen, and the others follow from it."""
    gaps = np.flatnonzero(np.isnan(rows.values[position]))
    for rule in rules:
        if isinstance(rule, SameWithin) and rule.column == position and rule.group in rows.groups:
            groups = rows.groups[rule.group][gaps]
            gaps = np.union1d(gaps[np.unique(groups, return_index=True)[1]], gaps[groups < 0])
    return gaps


def _causes_first(rules: Sequence[Rule], rows: Rows) -> Iterator[int]:
    """Among equals, finer classes come first since they decide more, and coarser numbers since they allow less."""
    left = set(rows.values)

    def priority(position: int) -> tuple[int, float, int]:
        causes = {own for rule in rules if rule.result == position for own in rule.positions} - {position}
        column = rows.columns[position]
        return len(causes & left), -len(column.levels) or (column.high - column.low) / column.step, position

    while left:
        left.remove(position := min(left, key=priority))
        yield position


def _implied_orders(rules: Sequence[Rule]) -> list[Formula]:
    """From a <= b and b <= c follows a <= c, which matters while b is still a gap."""
    stated = {
        (rule.left, rule.right)
        for rule in rules
        if isinstance(rule, Formula) and rule.relation != "=" and rule.left[0] == rule.right[0] == "column"
    }
    closure = set(stated)
    for middle in sorted({right for _, right in stated}):
        below = [left for left, right in closure if right == middle]
        closure |= {(low, high) for left, high in closure if left == middle for low in below}
    return [Formula(left, "<=", right) for left, right in sorted(closure - stated) if left != right]
