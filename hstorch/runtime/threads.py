"""The worker threads, and how they share a device's memory."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from hstorch.runtime.devices import callers_stream

Result = TypeVar("Result")

_worker = threading.local()


@functools.cache
def pool_of(threads: int, helpers: int) -> ThreadPoolExecutor:
    """Kept for the life of the process, since cuDNN's plans are cached for each thread and never freed.

    Each thread may share its work among so many `helpers`.
    """
    cores, started = getattr(_worker, "helpers", None) or torch.get_num_threads(), threading.Barrier(threads)

    def use_one_core() -> None:
        """Small operators spread badly over cores."""
        started.wait()  # so that each of these calls has a thread of its own
        torch.get_num_threads()  # a thread's first call initialises it, which would otherwise undo the next line
        torch.set_num_threads(1)
        _worker.helpers = helpers

    pool = ThreadPoolExecutor(threads, "hstorch")
    wait([pool.submit(use_one_core) for _ in range(threads)])
    torch.set_num_threads(cores)  # the calls also set the number for threads that start later
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool_of.cache_clear)  # a DataLoader's worker inherits no threads


def side_by_side(device: torch.device, work: Callable[..., Result], *columns: Iterable[Any]) -> list[Result]:
    """As `map`, for the host's work on each photo of a GPU's batch. A CPU's batches have a core each already."""
    rows, helpers = list(zip(*columns, strict=True)), getattr(_worker, "helpers", None) or torch.get_num_threads()
    if device.type == "cpu" or min(helpers, len(rows)) <= 1:
        return [work(*row) for row in rows]
    on_stream, step = callers_stream(device), -(-len(rows) // helpers)

    def some(start: int) -> list[Result]:
        with on_stream():
            return [work(*row) for row in rows[start : start + step]]

    return [each for results in pool_of(helpers, 1).map(some, range(0, len(rows), step)) for each in results]


class Turns:
    """Batches run side by side until one runs out of memory. From then on each has the device to itself."""

    def __init__(self) -> None:
        self.changed, self.running, self.scarce = threading.Condition(), 0, False

    @contextmanager
    def taken(self) -> Iterator[bool]:
        """Gives whether the batch is sure to be alone."""
        with self.changed:
            self.changed.wait_for(lambda: not (self.scarce and self.running))
            self.running, alone = self.running + 1, self.scarce
        try:
            yield alone
        finally:
            with self.changed:
                self.running -= 1
                self.changed.notify_all()
