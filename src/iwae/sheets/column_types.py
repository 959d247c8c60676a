"""Giving each column of a table a type, and the summary of its values that a model keeps."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from iwae.base.errors import IwaeError
from iwae.sheets import identifiers
from iwae.sheets.cells import SPREADSHEET_ERROR, TICKS, Cells
from iwae.sheets.columns import CLASSES, FEWEST_HOLDERS, KINDS, LEFT_OUT, RARE, Column
from iwae.sheets.cycles import find_cut, wait_between
from iwae.sheets.numbers import pattern_of
from iwae.sheets.times import MOST_DECIMALS, looks_like_times, zone_of

FEW_VALUES, MOST_LEVELS, MANY_WORDS, MOST_RECURRING = 12, 1000, 20, 126
HARMLESS = re.compile(r"-?\d\d?(\.\d)?|true|false", re.IGNORECASE)  # levels that give nothing away, however rare
MOSTLY_EMPTY = 0.75  # beyond this share, and under the headers below, an empty cell among words means "nothing to say"
REMARKS = frozenset({"flag", "flags", "note", "notes", "footnote", "comment", "comments", "remark", "remarks"})
NO_VALUE = re.compile(
    rf"n\.d\.|none|{SPREADSHEET_ERROR.pattern}", re.IGNORECASE
)  # among numbers these are never classes
MISSING_CODE = re.compile(r"-?(9+[6-9]|88+|77+)(\.9+)?|-[1-9]0+|-[1789]")


def infer_column(cells: Cells, given: str | list[str] | None, people: np.ndarray | None) -> Column:
    """Finds a column's type, and the summary of its values.

    `given` is a type's name, a time's format, or an ordinal's levels in order. `people` is from `find_people`.
    """
    column, is_categorical = Column(cells.name, "category", cells.position + 1), cells.raw.declared == "categorical"
    given = "text" if cells.raw.declared == "text" else given or (None if is_categorical else cells.raw.declared)
    if isinstance(given, list):
        column = replace(column, kind="ordinal", levels=tuple(given))
        return measured(column, cells.read_as(column))
    if given in LEFT_OUT and given != "constant":
        return replace(column, kind=given)
    if given in (*CLASSES, "constant"):
        return _classes(cells, column, given, people)
    is_time = given == "time" or (given is not None and given not in KINDS)
    if is_time or (
        given is None and not is_categorical and len(set(cells.sample)) > 1 and looks_like_times(cells.sample)
    ):
        found = cells.times(given if given not in KINDS else None)
        if found is None and is_time:
            raise IwaeError(f"{cells.quote(int(cells.present.argmax()))}, which is not a time. Give it another type.")
        if found:
            zone = Counter(map(zone_of, cells.sample)).most_common(1)[0][0]
            column = replace(column, kind="time", pattern=found.form, zone=zone, cut=find_cut(*found))
            return _with_privacy(cells, column, people)
    if given is None and (kind := identifiers.identifier_kind(cells)):
        return replace(column, kind=kind)
    if given is None and (is_categorical or identifiers.is_label(cells) or not holds_numbers(cells)):
        return _classes(cells, column, None, people)
    return _numbers(cells, column, given, people)


def holds_numbers(cells: Cells) -> bool:
    """Whether the column holds numbers, perhaps beside `<0.5` or `about 10`. But 1, 2 and 3+ are classes."""
    is_number = np.isfinite(cells.numbers.values)
    if not (is_word := cells.present & ~is_number).any():
        return True
    words = Counter(text for text in cells.texts(np.flatnonzero(is_word)[:10_000]) if not NO_VALUE.fullmatch(text))
    if len(np.unique(cells.numbers.values[is_number])) <= FEW_VALUES:
        return cells.is_mostly_numbers and max(words.values(), default=0) <= 2 and words.total() < is_number.sum()
    return len(words) <= 5 or is_word.sum() <= 0.25 * is_number.sum()


def plain_column(name: str, number: int, values: np.ndarray) -> Column:
    """Describes a column for a model that takes every column as a number."""
    column = measured(Column(name, "real" if (values < 0).any() else "positive", number), values)
    return replace(column, origin=0.0, log_unit=0.0, exact_step=0.0, recurring=())


def with_shares(cells: Cells, column: Column) -> Column:
    """Returns the column with the share of its cells that are gaps, and with that of each class."""
    column = replace(column, gap_share=0.0 if column.kind == "tickbox" else float(cells.gaps(column).mean()))
    if column.kind not in CLASSES:
        return column
    codes = cells.read_as(column)
    counts = np.bincount(codes[codes < len(column.levels)].astype(int), minlength=len(column.levels))
    return replace(column, shares=tuple((counts / max(counts.sum(), 1)).round(7).tolist()))


def with_waits(columns: list[Column], values: Sequence[np.ndarray]) -> list[Column]:
    """A time that always follows soon after another is measured from it, so that no trip ends before it starts."""
    times = [index for index, column in enumerate(columns) if column.kind == "time" and not column.bin_width]
    for start, end in itertools.permutations(times, 2):
        waits = wait_between(values[start], values[end], (columns[start].pattern, columns[end].pattern))
        waits, span = waits[~np.isnan(waits)], columns[end].high - columns[end].low
        is_used = any(column.after in (start, end) for column in columns)
        is_free = not is_used and columns[start].after is None and columns[end].after is None
        if is_free and len(waits) and (waits >= 0).mean() > 0.99 and np.median(waits) < 0.1 * span:
            columns[end] = _as_wait(columns[end], start, waits)
    return columns


def _as_wait(column: Column, start: int, waits: np.ndarray) -> Column:
    """Short waits fit float32 with the fractions of a second that the times themselves would lose."""
    finest = _finest_step(max(float(np.quantile(waits, 0.75)), column.resolution))
    step = float(np.clip(finest, column.resolution, column.step))
    column = replace(column, step=step, exact_step=column.exact_step * (column.exact_step < step), recurring=())
    return replace(column, after=start, origin=0.0, low=max(float(waits.min()), 0.0), high=float(waits.max()))


def _finest_step(spread: float) -> float:
    """The least power of ten that float32 resolves well among values of this spread."""
    return 10.0 ** np.floor(np.log10(spread) - 5)


def measured(column: Column, values: np.ndarray) -> Column:
    """Returns the column with the range of these values, and the resolution at which they were recorded."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) < 2:
        return replace(column, low=float(distinct.sum()), high=float(distinct.sum()))
    low, high, some = float(distinct[0]), float(distinct[-1]), distinct[:: len(distinct) // 5000 + 1]
    is_far = column.kind == "time" or low > 1000 * (high - low)  # float32 would lose the variation
    log_unit = 0.0 if is_far or column.kind == "ordinal" else _log_unit(values)
    finest = _finest_step(min(np.subtract(*np.quantile(some, [0.75, 0.25])), 100 * log_unit or np.inf))
    steps = [10.0**-decimals for decimals in range(13)]
    if column.kind == "time":
        steps = [86400, 3600, 60, *steps[: MOST_DECIMALS + 1]]

    def fits(step: float, error: float) -> bool:
        return bool((np.abs(np.round(some / step) * step - some) <= (error * np.abs(some)).clip(max=step / 100)).all())

    error = 2.0**-50 if column.kind == "time" else 2.0**-23  # a number may have been stored as float32
    fitting = (step for step in steps if step > finest and fits(step, error))
    step = next(fitting, {"count": 1.0, "time": np.clip(finest, steps[-1], 1)}.get(column.kind, finest))
    exactly_fitting = (own for own in steps if own > 1e-13 * max(-low, high) and fits(own, 2.0**-50))
    exact = next(exactly_fitting, steps[-1] if column.kind == "time" else step)
    if exact < step:
        commonest = np.argsort(-counts, kind="stable")[:MOST_RECURRING]
        recurring = np.sort(distinct[commonest[counts[commonest] >= FEWEST_HOLDERS]])
        column = replace(column, exact_step=float(exact), recurring=tuple(recurring.tolist()))
    grid = tuple(distinct.tolist()) if column.kind == "ordinal" and len(distinct) <= MOST_LEVELS else ()
    return replace(column, origin=low * is_far, step=float(step), low=low, high=high, grid=grid, log_unit=log_unit)


def _log_unit(values: np.ndarray) -> float:
    """Returns the size of the least values, if the column's sizes span orders of magnitude. Otherwise 0."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    least, small, middle, large = np.quantile(sizes, [0.02, 0.1, 0.5, 0.9], method="nearest")
    is_wide = len(sizes) >= 20 and large > max(5 * middle, 50 * small)
    return 10.0 ** math.floor(math.log10(max(least, 1e-27))) if is_wide else 0.0


def _numbers(cells: Cells, column: Column, given: str | None, people: np.ndarray | None) -> Column:
    values = cells.read_as(column)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_whole = bool((distinct == distinct.round()).all())
    if not len(distinct):
        return replace(column, kind="constant")
    are_codes = not cells.table.grid.has_layout and cells.raw.mark is None and is_whole and len(distinct) <= FEW_VALUES
    if given is None and (len(distinct) <= 2 or (are_codes and not cells.numbers.unit)):
        return _classes(cells, column, None, people)
    if given is None:
        _refuse_missing_codes(cells, distinct, counts)
    if given in ("count", "positive") and (distinct[0] < 0 or (given == "count" and not is_whole)):
        wrong = (values < 0) | ((values % 1 > 0) & (given == "count"))
        raise IwaeError(f"{cells.quote(int(wrong.argmax()))}, so the column's type cannot be {given}. Choose real.")
    is_scale = len(distinct) <= min(FEW_VALUES, counts.sum() / 3)
    kind = given or ("ordinal" if is_scale else "real" if distinct[0] < 0 else "count" if is_whole else "positive")
    return _with_privacy(cells, replace(column, kind=kind, pattern=pattern_of(cells.sample, cells.mark)), people)


def _refuse_missing_codes(cells: Cells, distinct: np.ndarray, counts: np.ndarray) -> None:
    """A repeated, far-off value such as -99 or 9999 may be a value or stand for a gap."""
    ends = np.unique(np.r_[: min(4, len(distinct)), max(len(distinct) - 4, 0) : len(distinct)])
    candidates = [index for index in ends if MISSING_CODE.fullmatch(f"{distinct[index]:.12g}")]
    others = np.delete(distinct, candidates)
    if len(others) < 2:
        return
    low, high, span = others[0], others[-1], others[-1] - others[0]

    def is_far(code: float) -> bool:
        is_impossible = code < 0 <= low and (code <= -9 or (low >= 1 and len(others) > FEW_VALUES))
        return is_impossible or code < low - span or code > high + 3 * span

    if codes := [distinct[index] for index in candidates if counts[index] > 1 and is_far(distinct[index])]:
        is_code, listed = np.isin(cells.numbers.values, codes), ",".join(f"{code:.12g}" for code in codes)
        raise IwaeError(
            f"{cells.quote(int(is_code.argmax()))}. {is_code.sum():,} cells hold {listed}, and the others lie between "
            f"{low:.12g} and {high:.12g}. If it marks a gap, set na_values to [{listed}]. If it is a value, set "
            f"types.{cells.name} to real."
        )


def _with_privacy(cells: Cells, column: Column, people: np.ndarray | None) -> Column:
    """Measures a column. Values that repeat and belong to one person each, as birth dates do, are put into bins."""
    column = measured(column, values := cells.read_as(column))
    is_birth_date = column.kind == "time" and identifiers.is_birth_date(cells)
    is_per_person = people is not None and identifiers.is_per_person(values, people)
    if not (is_birth_date or is_per_person) or column.kind == "ordinal":
        return column
    present = values[~np.isnan(values)]
    different = len(np.unique(present))
    owners = len(np.unique(people)) if people is not None and is_per_person else len(present)
    if not (different < 0.8 * len(present) and (is_birth_date or different > 0.8 * owners)):
        return column
    bins = max(different // FEWEST_HOLDERS, 4)
    width = column.step * math.ceil((column.high - column.low) / bins / column.step)
    low, high = (width * round(end / width) for end in (column.low, column.high))
    column = replace(column, recurring=(), log_unit=0.0)
    return replace(column, bin_width=width, low=low, high=high, origin=low * bool(column.origin))


def _classes(cells: Cells, column: Column, given: str | None, people: np.ndarray | None) -> Column:
    (codes, words), gaps = cells.words, cells.gaps()
    held = ~gaps & (codes >= 0)
    counts = np.bincount(codes[held], minlength=len(words))
    different, is_ones_own = np.count_nonzero(counts), _held_by_one_person(codes, held, people, len(words))
    if given is None and is_ones_own.sum() >= max(0.8 * different, identifiers.FEWEST_PEOPLE):
        return replace(column, kind="personal")
    is_common = (counts >= FEWEST_HOLDERS) & ~is_ones_own
    stored = [
        index
        for index in np.flatnonzero(counts if different <= MOST_LEVELS else is_common)
        if HARMLESS.fullmatch(words[index])
        or (is_common[index] and not identifiers.PERSONAL_VALUE.fullmatch(words[index]))
    ]
    rare = int(different) - len(stored)
    levels = (*(words[index] for index in stored), *[RARE] * bool(rare))
    spellings = {words[index].lower() for index in np.flatnonzero(counts)}
    are_ticks = different > 1 and spellings <= TICKS and spellings != {"x", "y"}
    if (different == 1 or are_ticks) and gaps.any() and given in (None, "tickbox"):
        return replace(column, kind="tickbox", levels=("", levels[0]), rare=int(not stored))
    if different <= 1 or given == "constant":
        return replace(
            column, kind="constant", levels=(words[counts.argmax()],) if is_common.any() and not rare else ()
        )
    is_mostly_rare = counts[stored].sum() < held.sum() / 2 and (different >= MANY_WORDS or different > held.sum() / 2)
    is_optional = gaps.mean() > MOSTLY_EMPTY or (gaps.any() and not REMARKS.isdisjoint(identifiers.header_words(cells)))
    if given is None and (is_mostly_rare or len(stored) > MOST_LEVELS or (is_optional and not cells.is_mostly_numbers)):
        return replace(column, kind="id" if different == len(cells) and " " not in words[0] else "text")
    limit = {"binary": 2, "tickbox": 1}.get(given or "", MOST_LEVELS)
    if (different if limit <= 2 else len(stored)) > limit:
        raise IwaeError(
            f"{cells.table.grid.origin}, column {cells.name!r}, has {different:,} values, more than the limit of "
            f"{limit:,} for its type. Give it another type."
        )
    return replace(column, kind="binary" if different == 2 else "category", levels=levels, rare=rare)


def _held_by_one_person(codes: np.ndarray, held: np.ndarray, people: np.ndarray | None, words: int) -> np.ndarray:
    if people is None:
        return np.zeros(words, bool)
    pairs = np.unique(np.stack([codes, people])[:, held & (people >= 0)], axis=1)
    return np.bincount(pairs[0], minlength=words) == 1
