"""When glibc gives freed memory back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def keep_freed_memory() -> None:
    """glibc hands large blocks back at once, and faulting them in again for each batch costs a third of a CPU run."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def trimmed_heap(wanted: bool) -> Iterator[None]:
    """Small results pin the holes between them in glibc's heaps, which over a long run adds gigabytes."""
    trim = ctypes.CDLL(None).malloc_trim if wanted and platform.libc_ver()[0] == "glibc" else lambda _: None
    trim(0)
    yield
    trim(0)
