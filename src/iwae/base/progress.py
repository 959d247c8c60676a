"""Messages and progress, on stderr: a bar in a terminal, and occasional lines elsewhere.

No stage depends on this file (see .dvcignore), so nothing here may decide a result.
"""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 20


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        with suppress(OSError):  # a closed terminal must not stop the saving that its SIGHUP began
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)


log = logging.getLogger("iwae")
log.addHandler(_AboveTheBar())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)


@contextmanager
def silenced() -> Iterator[None]:
    """Turns messages and progress bars off, for work that the user did not ask to see."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


class Progress:
    def __init__(self, title: str, total: int | None, unit: str, done: int = 0) -> None:
        self.title, self.total, self.unit = title, total, unit
        self.done = self.done_at_start = done
        self.started = self.last_line = time.monotonic()
        self.bar = None
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            self.bar = tqdm(
                desc=title, total=total, initial=done, unit=f" {unit}", leave=False, smoothing=0.05, dynamic_ncols=True
            )

    def advance(self, amount: int, note: str = "") -> None:
        self.done += amount
        now = time.monotonic()
        if self.bar is not None:
            self.bar.set_postfix_str(note, refresh=False)
            self.bar.update(amount)
        elif now - self.last_line >= SECONDS_BETWEEN_LINES and self.done > self.done_at_start:
            self.last_line = now
            log.info(", ".join(filter(None, [f"{self.title}: {self._position(now)}", note])))

    def _position(self, now: float) -> str:
        if self.total is None:
            return f"{self.done:,} {self.unit}"
        left = (now - self.started) * (self.total - self.done) / (self.done - self.done_at_start)
        return f"{self.done:,} of {self.total:,} {self.unit}, {tqdm.format_interval(left)} left"

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
