"""Which device, and how large a batch."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from hstorch.errors import SettingError

Device = str | torch.device


def resolve_device(name: Device) -> torch.device:
    """A GPU always gets its index, since the current one differs between threads."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise SettingError(f"device must be auto, cpu, cuda or cuda:N, not {str(name)!r}")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(f"device {device} is not there: torch sees {torch.cuda.device_count()} GPUs; use device=cpu")
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


def resolve_batch_size(batch_size: int | None, device: torch.device, image_size: int) -> int:
    """By default, 0.8 million pixels on a CPU, where more only misses the cache, and on a GPU 64 photos of 640."""
    if batch_size is None:
        return max(1, 810_000 // image_size**2 if device.type == "cpu" else 64 * 640**2 // max(image_size, 640) ** 2)
    if batch_size < 1:
        raise SettingError(f"batch_size must be at least 1, not {batch_size}")
    return batch_size


def prepare(device: torch.device) -> None:
    """Loads CUDA's solvers, which torch does on first use and not safely in threads (pytorch issue 90613)."""
    if device.type == "cuda":
        torch.linalg.inv_ex(torch.eye(2, device=device))


def callers_stream(device: torch.device) -> Callable[[], AbstractContextManager[Any]]:
    """The current GPU and stream are each thread's own. This gives a context in which another thread shares ours."""
    if device.type != "cuda":
        return nullcontext
    stream = torch.cuda.current_stream(device)

    @contextmanager
    def shared() -> Iterator[None]:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield

    return shared
