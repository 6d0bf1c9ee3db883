"""Loops that numba compiles."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function, **options: Any) -> Function:
    """Runs without the GIL. Its machine code is kept between runs, where numba finds a folder to write to."""
    with suppress(RuntimeError):  # a read-only install without a home has none
        return cast(Function, njit(cache=True, nogil=True, **options)(function))
    return cast(Function, njit(nogil=True, **options)(function))


def inlined(function: Function) -> Function:
    return compiled(function, inline="always")
