"""Resuming long evaluations. Inside `resuming`, each loop keeps its state in a slot of one file.

Loops take their slots in the order in which they start, so the same work finds the same slots again.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from torch import Tensor

from iwae.base.progress import log
from iwae.base.tensorfile import read_tensors, section, write_tensors

State = dict[str, Tensor]


class Journal:
    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds, self.last_saved = path, seconds, time.monotonic()
        self.stored = read_tensors(path, "resume")[1] if path.exists() else {}
        self.states: list[Callable[[], State]] = []

    def save(self) -> None:
        states = {f"{slot}/{name}": value for slot, state in enumerate(self.states) for name, value in state().items()}
        write_tensors(self.path, "resume", {}, self.stored | states)
        self.last_saved = time.monotonic()


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


class Slot:
    def __init__(self) -> None:
        self.journal, self.number = _journal.get(), 0
        self.saved: State = {}  # what an earlier run left
        if self.journal is not None:
            self.number = len(self.journal.states)
            self.saved = section(self.journal.stored, f"{self.number}/")
            self.journal.states.append(dict)

    def keep(self, state: Callable[[], State]) -> None:
        """Records a loop's progress. `state` is called only when a save is due."""
        if self.journal is not None:
            self.journal.states[self.number] = state
            if time.monotonic() - self.journal.last_saved >= self.journal.seconds:
                self.journal.save()


@contextmanager
def resuming(path: Path, seconds: float) -> Iterator[None]:
    journal = Journal(path, seconds)
    if journal.stored:
        log.info("Resuming after the work that was saved.")
    token = _journal.set(journal)
    try:
        yield
    finally:
        _journal.reset(token)
    if journal.states:
        journal.save()  # a kill before DVC records the result would otherwise lose the last part
