"""Geometry is computed in true float32. Networks and the search among tokens use bfloat16 where that is faster."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hstorch.errors import SettingError
from hstorch.runtime.overrides import Override

VARIABLE = "HSTORCH_PRECISION"
PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}
# cuDNN rounds float32 to TF32 by default, and a host program may ask the same of matrix products.
_BACKENDS = (
    torch.backends.cudnn.conv,
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.conv,
    torch.backends.mkldnn.matmul,
)  # type: ignore[attr-defined]
IEEE = Override(*((backend, "fp32_precision", "ieee") for backend in _BACKENDS))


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
