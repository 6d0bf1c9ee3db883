"""Tensors that are built once, since building one costs operators and a GPU a wait."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Any])

_thread = threading.local()


def constant(build: Builder) -> Builder:
    """Keeps the results of a function of hashable arguments, among them the device. Nothing may change a result."""
    kept = functools.lru_cache(256)(torch.inference_mode(False)(build))

    @functools.wraps(build)
    def get(*arguments: Hashable) -> Any:
        if torch.compiler.is_compiling():  # a traced tensor holds no values
            return build(*arguments)
        return held((build, arguments), lambda: kept(*arguments))

    return cast(Builder, get)


def held(key: Hashable, fetch: Callable[[], Any]) -> Any:
    """What a cache gives, as `constants_used` holds it."""
    if (used := getattr(_thread, "used", None)) is None:
        return fetch()
    return used[key] if key in used else used.setdefault(key, fetch())


@contextmanager
def constants_used() -> Iterator[dict[Hashable, Any]]:
    """Holds those that this thread asks for, since a cache may drop one that a CUDA graph reads."""
    _thread.used = {}
    try:
        yield _thread.used
    finally:
        del _thread.used


def kept(method: Builder) -> Builder:
    """Keeps a method's results with its record, which must be frozen. Nothing may change a result.

    Unlike `functools.cached_property` in Python 3.11, it takes no lock that the threads of all records would share.
    """

    @functools.wraps(method)
    def get(record: Any, *arguments: Hashable) -> Any:
        results, key = vars(record).setdefault("_kept", {}), (method.__name__, *arguments)
        if key not in results:
            results[key] = method(record, *arguments)
        return results[key]

    return cast(Builder, get)


@constant
def values_on(values: tuple[Any, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    """The type is part of the key, since (1, 0), (1.0, 0.0) and (True, False) are equal."""
    return torch.tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)
