"""Finding the columns that decide others: in every row, for some of their values, or by leaving them blank."""

from collections.abc import Iterator, Sequence

import numpy as np

from iwae.rules.finding_formulas import EXCEPTIONS
from iwae.rules.lookups import OPEN_END, Lookup, SameWithin, group_medians, leaves_empty
from iwae.rules.rows import Rows
from iwae.sheets.columns import FEWEST_HOLDERS, RARE
from iwae.sheets.grid import spread_out

MOST_KEYS, SCREENED_ROWS = 1000, 1000
BY_CHANCE = 15  # exceptions that unrelated columns would show, for a rule to be no accident
ACCIDENT = 1e-3  # the chance of any false rule for single values, in a table that has none
FEWEST_ROWS, FEWEST_BLANKS, MOST_SLIPS = 30, 8, 3
MOSTLY_GIVEN = 0.5  # a column that is emptier than this where it applies shows no rule


class Keys:
    """The values of a column, or the ids of a column of ids, as groups of rows."""

    def __init__(self, codes: np.ndarray, values: np.ndarray, can_store: np.ndarray) -> None:
        self.codes, self.values, self.can_store = codes, values, can_store

    @classmethod
    def of(cls, rows: Rows, position: int, people: np.ndarray | None) -> "Keys":
        """A key can be stored if five rows hold it, which belong to five people where people have several."""
        own, column = rows.values[position], rows.columns[position]
        known = ~np.isnan(own) & (own != len(column.levels) - 1 if column.levels[-1:] == (RARE,) else True)
        values, found = np.unique(own[known], return_inverse=True)
        codes = np.full(len(own), -1)
        codes[known] = found
        holders = found if people is None else np.unique(found * (len(own) + 1) + people[known] + 1) // (len(own) + 1)
        return cls(codes, values, np.bincount(holders, minlength=len(values)) >= FEWEST_HOLDERS)

    @classmethod
    def of_ids(cls, codes: np.ndarray) -> "Keys":
        return cls(codes, np.arange(codes.max() + 1), np.zeros(codes.max() + 1, bool))

    def count(self, rows: np.ndarray) -> np.ndarray:
        """Returns how many of the marked rows each key has."""
        return np.bincount(self.codes[rows] + 1, minlength=len(self.values) + 1)[1:]


class Agreement:
    """How far the rows of each key agree on a column's value."""

    def __init__(self, keys: Keys, values: np.ndarray) -> None:
        self.usual = group_medians(keys.codes, values)
        known = ~np.isnan(values) & (keys.codes >= 0)
        self.sizes, self.agreeing = keys.count(known), keys.count(values == np.append(self.usual, np.nan)[keys.codes])
        ordered = np.sort(values[known])
        self.everywhere = np.searchsorted(ordered, self.usual, "right") - np.searchsorted(ordered, self.usual)
        self.total = max(len(ordered), 1)

    def is_whole(self) -> bool:
        by_chance = (self.sizes - 1).clip(min=0) @ (1 - self.everywhere / self.total)
        return by_chance >= BY_CHANCE and (self.sizes - self.agreeing).sum() <= EXCEPTIONS * by_chance

    def single_keys(self, tests: int) -> np.ndarray:
        """Returns which keys fix the value, in too many rows for chance."""
        slips, by_chance = self.sizes - self.agreeing, self.sizes * (1 - self.everywhere / self.total)
        is_fixed = (slips <= MOST_SLIPS) & (by_chance >= np.maximum(10, 100 * slips))
        chances = _log_chance(self.agreeing, self.sizes, self.everywhere, self.total)
        return is_fixed & (self.sizes >= FEWEST_ROWS) & (chances < np.log(ACCIDENT / tests))


def find_lookups(rows: Rows, positions: Sequence[int], people: np.ndarray | None) -> list[Lookup]:
    """Returns the rules among these columns that are stored with their values."""
    keys = {own: Keys.of(rows, own, people) for own in positions}
    keys = {
        own: found
        for own, found in keys.items()
        if 1 < len(found.values) <= min(MOST_KEYS, (found.codes >= 0).sum() / 2)
    }
    tests, matrix = sum(len(found.values) for found in keys.values()) * len(positions), rows.matrix(positions)
    rules = [rule for column in positions for rule in _blanks(rows, column, keys, tests)]
    for key, own in keys.items():
        for column in (positions[index] for index in _promising(own, matrix) if positions[index] != key):
            if rows.columns[key].kind == rows.columns[column].kind == "binary" and _has(rules, column, key, False):
                continue  # the same rule, turned round
            rules += _values(rows, key, column, own, tests)
    return [rule for rule in rules if not _follows_from_others(rule, rules)]


def find_same_within(rows: Rows, positions: Sequence[int]) -> list[SameWithin]:
    """Returns the columns that never change for one id."""
    different = {codes.tobytes(): name for name, codes in reversed(list(rows.groups.items()))}  # ids, names, e-mails
    found = []
    for name in reversed(different.values()):
        if (keys := Keys.of_ids(rows.groups[name])).count(keys.codes >= 0).max(initial=0) > 1:
            others = [own for own in positions if rows.columns[own].name != name]
            found += [SameWithin(name, own) for own in others if Agreement(keys, rows.values[own]).is_whole()]
    return found


def whole_lookup(rows: Rows, key: int, column: int, people: np.ndarray | None) -> Lookup:
    """Returns the lookup that gives each common key its usual value."""
    keys = Keys.of(rows, key, people)
    usual = Agreement(keys, rows.values[column]).usual
    return Lookup(key, column, _cases(keys, usual, keys.can_store & ~np.isnan(usual)), whole=True)


def _follows_from_others(rule: Lookup, rules: Sequence[Lookup]) -> bool:
    """If a town decides its region, what the region decides need not be said of the town too."""
    coarser = [own.column for own in rules if own.whole and own.key == rule.key]
    return not leaves_empty(rule) and any(
        _has(rules, middle, rule.column, rule.whole)
        and not _has(rules, middle, rule.key, True)
        and not _has(rules, rule.column, middle, True)
        for middle in coarser
    )


def _has(rules: Sequence[Lookup], key: int, column: int, whole: bool) -> bool:
    return any(rule.positions == [key, column] and rule.whole == whole and not leaves_empty(rule) for rule in rules)


def _promising(keys: Keys, matrix: np.ndarray) -> np.ndarray:
    """A quick look at all columns at once: in which do a key's successive rows nearly always agree?"""
    order = np.argsort(keys.codes, kind="stable")
    order = order[keys.codes[order] >= 0]
    pairs = spread_out(np.flatnonzero(keys.codes[order[1:]] == keys.codes[order[:-1]]), 5 * SCREENED_ROWS)
    differences = matrix[order[pairs + 1]] - matrix[order[pairs]]
    starts = np.unique(keys.codes[order[pairs]], return_index=True)[1]
    same, other = (np.add.reduceat(own, starts, dtype=int) for own in (differences == 0, np.abs(differences) > 0))
    is_fixed = (same >= 5) & (other <= 0.05 * same)
    return np.flatnonzero(is_fixed.any(0) | (other.sum(0) <= 4 * EXCEPTIONS * same.sum(0)))


def _values(rows: Rows, key: int, column: int, keys: Keys, tests: int) -> Iterator[Lookup]:
    found = Agreement(keys, rows.values[column])
    storable, own = keys.can_store & ~np.isnan(found.usual), rows.columns[column]
    # Numbers serve as codes only where they are whole, and most of them recur.
    are_codes = rows.columns[key].kind in ("count", "ordinal") and found.sizes @ storable > 0.6 * found.total
    if (rows.columns[key].levels or are_codes) and found.is_whole() and storable.any():
        yield Lookup(key, column, _cases(keys, found.usual, storable), whole=True)
        return
    is_fixed = found.single_keys(tests) & storable & (found.usual != len(own.levels) - 1 if own.rare else True)
    if not rows.columns[key].levels:  # other single numbers that fix a value are the far end of a trend
        is_fixed &= (keys.values == 0) & ((found.usual == 0) | (own.kind == "binary"))
    for value in np.unique(found.usual[is_fixed]):
        chosen = is_fixed & (found.usual == value)
        # Where many other keys nearly fix the same value, these are only the luckiest of them.
        is_near = (found.usual == value) & (found.sizes >= FEWEST_ROWS) & (found.agreeing > 0.9 * found.sizes)
        if (is_near & (found.agreeing < found.sizes) & ~chosen).sum() <= chosen.sum():
            yield Lookup(key, column, _cases(keys, found.usual, chosen))


def _cases(keys: Keys, values: np.ndarray, chosen: np.ndarray) -> tuple[tuple[float, float, float], ...]:
    return tuple(
        (key, key, value) for key, value in zip(keys.values[chosen].tolist(), values[chosen].tolist(), strict=True)
    )


def _blanks(rows: Rows, column: int, keys: dict[int, Keys], tests: int) -> list[Lookup]:
    """Returns the rules that say where a column does not apply, if it is mostly given elsewhere."""
    blank = np.isnan(rows.values[column])
    if blank.sum() < FEWEST_BLANKS:
        return []
    candidates = [
        Lookup(key, column, cases)
        for key, own in keys.items()
        if key != column
        and (cases := _blank_keys(own, blank, bool(rows.columns[key].levels or rows.columns[key].grid), tests))
    ]
    covered = {rule: rule.decided(rows)[column] > 0 for rule in candidates}
    rules, explained = list[Lookup](), np.zeros(len(blank), bool)
    for rule in sorted(candidates, key=lambda rule: -covered[rule].sum()):
        # A second rule has to tell of rows in which the first one's key is known.
        news = covered[rule] & ~explained & np.all([~np.isnan(rows.values[other.key]) for other in rules], 0)
        if news.sum() >= FEWEST_BLANKS or (rules and (covered[rule] & ~explained).sum() >= covered[rule].sum() / 2):
            rules.append(rule)
            explained |= covered[rule]
    elsewhere = ~explained & np.any([~np.isnan(rows.values[rule.key]) for rule in rules], 0)
    return rules if elsewhere.any() and blank[elsewhere].mean() <= MOSTLY_GIVEN else []


def _blank_keys(keys: Keys, blank: np.ndarray, has_levels: bool, tests: int) -> tuple[tuple[float, float, None], ...]:
    """Single levels whose rows are blank, or else all whole numbers up to or from some threshold."""
    sizes, blanks = keys.count(keys.codes >= 0), keys.count(blank)

    def is_rule(own_blanks: np.ndarray, own_sizes: np.ndarray) -> np.ndarray:
        chances = _log_chance(own_blanks, own_sizes, blanks.sum(), sizes.sum())
        is_blank = own_sizes - own_blanks <= np.minimum(0.02 * own_sizes, MOST_SLIPS)
        return is_blank & (own_sizes >= FEWEST_BLANKS) & (chances < np.log(ACCIDENT / tests))

    if has_levels and (found := is_rule(blanks, sizes)).any():
        # Once the rule stands, a smaller level that is all blank needs less evidence.
        elsewhere = (blanks[~found].sum() + 1) / (sizes[~found].sum() + 2)
        found |= (blanks == sizes) & (elsewhere**sizes < 0.01 / len(sizes))
        return tuple((key, key, None) for key in keys.values[found & keys.can_store].tolist())
    for direction in () if has_levels or ((keys.values[1:-1] % 1).any() and keys.values[0]) else (1, -1):
        own_blanks, own_sizes = blanks[::direction].cumsum(), sizes[::direction].cumsum()
        if (ends := np.flatnonzero(is_rule(own_blanks, own_sizes) & (blanks > sizes / 2)[::direction])).size:
            # Beyond a rule's threshold the blanks stop at once. Where they only thin out, they are gaps.
            beyond = min(np.searchsorted(own_sizes, own_sizes[end := ends[-1]] + FEWEST_ROWS), len(sizes) - 1)
            if own_blanks[beyond] - own_blanks[end] <= 0.35 * (own_sizes[beyond] - own_sizes[end]):
                threshold = float(keys.values[::direction][end])
                return ((-OPEN_END, threshold, None) if direction == 1 else (threshold, OPEN_END, None),)
    return ()


def _log_chance(hits: np.ndarray, sizes: np.ndarray, all_hits: np.ndarray | int, total: int) -> np.ndarray:
    """The hypergeometric log-probability of so many hits in a group, if its rows were drawn at random."""
    log_factorials = np.append(0, np.log(np.arange(1, total + 1)).cumsum())

    def log_choose(n: np.ndarray | int, k: np.ndarray) -> np.ndarray:
        return log_factorials[n] - log_factorials[k] - log_factorials[n - k]

    return log_choose(all_hits, hits) + log_choose(total - all_hits, sizes - hits) - log_choose(total, sizes)
