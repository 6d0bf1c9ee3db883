"""Tensors that are built once, since building one costs operators and a GPU a wait."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Builder = TypeVar("Builder", bound=Callable[..., Any])


def constant(build: Builder) -> Builder:
    """Keeps the results of a function of hashable arguments, among them the device. Nothing may change a result."""
    kept = functools.lru_cache(256)(torch.inference_mode(False)(build))

    @functools.wraps(build)
    def get(*arguments: Hashable) -> Any:
        return (build if torch.compiler.is_compiling() else kept)(*arguments)  # a traced tensor holds no values

    return cast(Builder, get)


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
