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
    return torch.from_numpy(np.array(array)).to(device, dtype)


def lazily(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Reads the tensor from its device when it is first asked for, if ever."""
    return functools.cache(lambda: to_numpy(tensor))
