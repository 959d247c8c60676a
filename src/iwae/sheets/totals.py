"""Finding the rows that sum or average others. They are no examples, and have no gaps."""

from collections.abc import Sequence

import numpy as np

from iwae.sheets.cells import Cells
from iwae.sheets.grid import matches

TOTAL = r"(?:grand |sub[- ]?)?totals?|totale|totaal|sum|summe|gesamt|gesamtsumme|insgesamt|итого|всего|合计|总计|合計"
SUMMARY = r"all|overall|average|avg|mean|median|min|max|minimum|maximum|count|mittelwert"
LAST_ROWS, FEWEST_SUMMED = 6, 5


def find_totals(columns: Sequence[Cells]) -> np.ndarray:
    rows = len(columns[0])
    numbers = [cells.numbers.values for cells in columns if cells.is_mostly_numbers and cells.present.any()]
    is_total = np.zeros(rows, bool)
    if not numbers or rows < 3:
        return is_total
    for cells in columns:
        if cells.raw.is_numeric or not len(worded := np.flatnonzero(cells.present & np.isnan(cells.numbers.values))):
            continue
        text = cells.raw.text.take(worded)
        labelled = worded[matches(text, rf"(?i:(?:{TOTAL})(?:\W.*)?|.*\W(?:{TOTAL})\W?)")]
        # "Total" may also be a firm or part of a word's meaning, so the sums must agree, or the label stand alone.
        subtotals = [row for row in labelled[:2000] if _is_sum(numbers, row, labelled)]
        is_total[labelled] |= len(subtotals) > len(labelled[:2000]) / 2
        if len(alone := worded[matches(text, rf"(?i:(?:{TOTAL}):?)")]) == 1:
            is_total[alone] = True
        if len(summaries := worded[matches(text, rf"(?i:(?:{SUMMARY}):?)")]):
            is_total[summaries] |= summaries[0] >= max(rows - LAST_ROWS, FEWEST_SUMMED)
    if rows > FEWEST_SUMMED and not is_total.any():
        last = [
            values for values in numbers if np.isfinite(values[-1]) and values[-1] > np.nanmax(values[:-1], initial=0)
        ]
        is_total[-1] = sum(np.isclose(np.nansum(values[:-1]), values[-1], 1e-4, 0) for values in last) > max(
            len(numbers) / 2, 1
        )
    return is_total


def _is_sum(numbers: Sequence[np.ndarray], row: int, totals: np.ndarray) -> bool:
    """Whether most of a row's numbers are the sum of the rows since the last total, or of all rows above."""
    earlier = totals[totals < row]
    start = earlier[-1] + 1 if len(earlier) else 0
    summed = np.arange(start, row) if row - start > 1 else np.setdiff1d(np.arange(row), earlier)
    agree = []
    for values in (values for values in numbers if np.isfinite(values[row])):
        total, has_gaps = np.nansum(values[summed]), np.isnan(values[summed]).any()
        agree.append(np.isclose(total, values[row], 0.005, 0) or (has_gaps and values[row] > total > 0))
    return len(summed) > 1 and sum(agree) >= max(len(agree) / 2, 1)
