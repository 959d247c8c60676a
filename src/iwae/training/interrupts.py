"""Ctrl-C, SIGTERM and SIGHUP, put off until the run is between two steps."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_interrupts() -> Iterator[Callable[[], None]]:
    """Yields a function that raises if a signal has come. A second Ctrl-C raises at once."""
    received: list[int] = []

    def raise_if_received() -> None:
        if received:
            raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])

    def note(number: int, _: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt

    defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
    if hasattr(signal, "SIGHUP"):
        defaults[signal.SIGHUP] = signal.SIG_DFL
    on_main_thread = threading.current_thread() is threading.main_thread()
    # A handler that the caller has installed stays in charge.
    taken = [number for number, default in defaults.items() if on_main_thread and signal.getsignal(number) == default]
    for number in taken:
        signal.signal(number, note)
    try:
        yield raise_if_received
    finally:
        for number in taken:
            signal.signal(number, defaults[number])
