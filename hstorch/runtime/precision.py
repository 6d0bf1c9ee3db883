"""Geometry is computed in true float32. Networks and the search among tokens use bfloat16 where that is faster."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from hstorch.errors import SettingError
from hstorch.runtime.overrides import Override

VARIABLE = "HSTORCH_PRECISION"
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


class _OlderFlags:
    """torch has two sets of flags for TF32. Reading the older fails while they disagree, so we keep both in step."""

    @property
    def convolutions(self) -> bool:
        with suppress(RuntimeError):
            return bool(torch.backends.cudnn.allow_tf32)
        return True

    @convolutions.setter
    def convolutions(self, allowed: bool) -> None:
        torch.backends.cudnn.allow_tf32 = allowed

    @property
    def products(self) -> str:
        with suppress(RuntimeError):
            return torch.get_float32_matmul_precision()
        return "highest"

    @products.setter
    def products(self, precision: str) -> None:
        torch.set_float32_matmul_precision(precision)


_backends: Any = torch.backends
_operators = _backends.cudnn.conv, _backends.cudnn.rnn, _backends.cuda.matmul, _backends.mkldnn.matmul
# cuDNN rounds float32 to TF32 by default, and a host program may ask the same of matrix products.
IEEE = Override(
    (_OlderFlags(), "convolutions", False),
    (_OlderFlags(), "products", "highest"),
    *((operator, "fp32_precision", "ieee") for operator in _operators),
)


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
