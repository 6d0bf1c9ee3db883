"""Gives freed memory back to the system."""

import ctypes
import platform


def release_freed_memory() -> None:
    """Small results pin the holes between them in glibc's heaps, which over a long run adds gigabytes."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
