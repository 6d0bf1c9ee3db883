"""The only crossings between torch and NumPy, so that nothing lands on the wrong device unnoticed."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CPU = torch.device("cpu")


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def to_torch(array: NDArray[Any], device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    return sent(torch.from_numpy(np.array(array)).to(CPU, dtype), device)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU need not wait for its queue. One to the host must, or it could be read before it is there."""
    return tensor.to(device, non_blocking=device.type != "cpu")


def fetched(*tensors: Tensor) -> list[Tensor]:
    """On the host, for the price of one wait."""
    copies = [tensor.detach().to(CPU, non_blocking=True) for tensor in tensors]
    for device in {tensor.device for tensor in tensors if not tensor.is_cpu}:
        torch.cuda.current_stream(device).synchronize()
    return copies


def lazily(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Reads the tensor from its device when it is first asked for, if ever."""
    return functools.cache(lambda: to_numpy(tensor))
