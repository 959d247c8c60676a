"""Python's garbage collector, set for a command that runs once and exits."""

import atexit
import gc


def collect_seldom() -> None:
    """Saves about half a second: collecting while PyTorch is imported, and again at exit, finds next to nothing."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
