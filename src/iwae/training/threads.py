"""PyTorch's rounding depends on its number of threads, so what goes into a checkpoint is computed with one."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

Spread = Callable[..., Iterable]
"""`map`, or a thread pool's"""


@contextmanager
def one_thread() -> Iterator[int]:
    """Yields the number that PyTorch had."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@contextmanager
def one_thread_each() -> Iterator[Spread]:
    """Yields a `map` that spreads whole tasks over PyTorch's threads."""
    with one_thread() as threads, ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield pool.map if threads > 1 else map
