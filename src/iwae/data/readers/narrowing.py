"""Collecting rows as float32, and noticing what that loses."""

import numpy as np

from iwae.base.progress import log
from iwae.data.readers import limits
from iwae.data.readers.examples import Examples

TOLERATED_ERROR = 0.001  # as a share of a column's range


class Float32Rows:
    def __init__(self, width: int, origin: str) -> None:
        self.width, self.origin = width, origin
        self.content = bytearray()  # grows in place, where joining a list of blocks would hold everything twice
        self.low, self.high, self.error = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width)

    def append(self, block: np.ndarray) -> None:
        block = block.astype(np.float64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):  # infinities are refused later, with their place
            narrow = block.astype(np.float32)
            self.error = np.fmax(self.error, np.fmax.reduce(np.abs(block - narrow)))
        self.low, self.high = np.fmin(self.low, np.fmin.reduce(block)), np.fmax(self.high, np.fmax.reduce(block))
        self.content += narrow.tobytes()
        limits.check_values([len(self.content) // narrow.itemsize], self.origin)

    def values(self) -> np.ndarray:
        return np.frombuffer(self.content, np.float32).reshape(-1, self.width)

    def empty_columns(self) -> np.ndarray:
        return self.low > self.high

    def warn_of_loss(self, examples: Examples) -> None:
        with np.errstate(invalid="ignore"):
            spread = self.high - self.low
        lost = np.flatnonzero((spread > 0) & np.isfinite(self.error) & (self.error > TOLERATED_ERROR * spread))
        if len(lost):
            column = lost[0]
            others = f", and that of {len(lost) - 1} more" if len(lost) > 1 else ""
            log.warning(
                f"{examples.origin}: float32 loses variation of {examples.column_name(column)}{others}. Its values "
                f"span {spread[column]:.3g} around {self.low[column]:.9g}, and are rounded by up to "
                f"{self.error[column]:.3g}. Subtract a constant from the column, or rescale it."
            )
