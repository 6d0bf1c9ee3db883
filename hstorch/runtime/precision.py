"""Geometry is computed in true float32. Networks and the search among tokens use bfloat16 where that is faster."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar

import torch

from hstorch.errors import SettingError
from hstorch.runtime.overrides import Override

VARIABLE = "HSTORCH_PRECISION"
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


class _Flags:
    """torch has an older flag for TF32 in matrix products, and newer ones that may inherit. They must agree.

    cuDNN's flags are left alone, since their default can't be written back. No exact step is a convolution of cuDNN's.
    """

    backends: Any = torch.backends
    parents: ClassVar[dict[Any, Any]] = {backends.cuda.matmul: backends.cudnn} | dict.fromkeys(
        (backends.mkldnn.matmul, backends.mkldnn.conv), backends.mkldnn
    )

    @property
    def all(self) -> list[str]:
        older = "highest"
        with suppress(RuntimeError):  # where they disagree
            older = torch.get_float32_matmul_precision()
        pairs = ((own.fp32_precision, parent.fp32_precision) for own, parent in self.parents.items())
        return [older, *("none" if own == inherited else own for own, inherited in pairs)]

    @all.setter
    def all(self, values: list[str]) -> None:
        torch.set_float32_matmul_precision(values[0])
        for operator, value in zip(self.parents, values[1:], strict=True):
            operator.fp32_precision = value


IEEE = Override((_Flags(), "all", ["highest", *["ieee"] * len(_Flags.parents)]))


@contextmanager
def frozen_float32(device: torch.device) -> Iterator[None]:
    """No gradients, autocast or TF32: differences of blurred images drown in low precision."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False), IEEE:
        yield


def token_dtype(device: torch.device) -> torch.dtype:
    if (name := os.environ.get(VARIABLE) or "auto") == "auto":
        return torch.bfloat16 if _has_bfloat16(device) else torch.float32
    if name not in PRECISIONS:
        raise SettingError(f"{VARIABLE} must be auto, float32 or bfloat16, not {name!r}")
    return PRECISIONS[name]


@functools.cache
def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is several times as slow as float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()
