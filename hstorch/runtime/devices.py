"""Which device, how large a batch, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from hstorch.errors import SettingError

Device = str | torch.device


def resolve_device(name: Device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(f"device {device} is not there: torch sees {torch.cuda.device_count()} GPUs; use device=cpu")
    return device


def resolve_batch_size(batch_size: int | None, device: torch.device, image_size: int) -> int:
    """By default, half a million pixels on a CPU, where more only misses the cache, and 6 million on a GPU."""
    if batch_size is None:
        return max(1, (540_000 if device.type == "cpu" else 6_000_000) // image_size**2)
    if batch_size < 1:
        raise SettingError(f"batch_size must be at least 1, not {batch_size}")
    return batch_size


@contextmanager
def frozen_float32(device: torch.device) -> Iterator[None]:
    """No gradients and no autocast: differences of blurred images drown in low precision."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
