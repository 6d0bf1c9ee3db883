"""The only crossings between torch and NumPy, so that nothing lands on the wrong device unnoticed."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.ops.batch import Batch

Value = TypeVar("Value")

CPU = torch.device("cpu")
STAGED = 2**16  # bytes up to which the driver itself copies an upload aside


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().cpu().numpy()


def to_torch(array: NDArray[Any], device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    return sent(torch.from_numpy(np.array(array)).to(CPU, dtype), device)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """To a GPU without waiting for its queue, by way of pinned memory of our own, since the user may refill theirs."""
    if device.type == "cpu" or not tensor.is_cpu:
        return tensor.to(device)
    if tensor.nbytes > STAGED or tensor.is_pinned():
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


def rows_of(values: Tensor, rows: Sequence[int]) -> Tensor:
    """As `values[rows]`, for rows that ascend, but without waiting for a GPU."""
    return values if len(rows) == len(values) else values[to_torch(np.array(rows, np.int64), values.device)]


def in_order(values: Tensor, numbers: Sequence[int]) -> Tensor:
    """Rows that were computed group by group, sorted by their `numbers`."""
    return values if list(numbers) == sorted(numbers) else values[to_torch(np.argsort(numbers), values.device)]


def fetched(value: Value) -> Value:
    """With all its tensors on the host, for the price of one wait."""
    devices = set[torch.device]()

    def copy(tensor: Tensor) -> Tensor:
        devices.add(tensor.device)
        return tensor.detach().to(CPU, non_blocking=True)

    copies = each_tensor(copy, value)
    for device in devices - {CPU}:
        torch.cuda.current_stream(device).synchronize()
    return copies


def each_tensor(change: Callable[[Tensor], Tensor], value: Value) -> Value:
    """Changes a tensor, or those in a Batch, and in lists, tuples and dicts of them."""
    result: Any = value
    if isinstance(value, Tensor):
        result = change(value)
    elif isinstance(value, Batch):
        result = value.map(change)
    elif type(value) in (list, tuple):
        result = type(result)(each_tensor(change, item) for item in result)
    elif type(value) is dict:
        result = {key: each_tensor(change, item) for key, item in result.items()}
    return result


def to_numpys(*tensors: Tensor) -> list[NDArray[Any]]:
    """With one wait."""
    return [tensor.numpy() for tensor in fetched(tensors)]


def first_max(values: Tensor) -> Tensor:
    """As `values.argmax(-1)`, which takes NumPy a fraction of the time on a CPU."""
    return torch.from_numpy(to_numpy(values).argmax(-1)) if values.is_cpu else values.argmax(-1)


def lazily(tensor: Tensor) -> Callable[[], NDArray[Any]]:
    """Starts a copy to the host, which is waited for only if it is asked for before it has arrived."""
    if tensor.is_cpu:
        return functools.cache(tensor.numpy)
    copy, arrived = tensor.to(CPU, non_blocking=True), torch.cuda.current_stream(tensor.device).record_event()

    def array() -> NDArray[Any]:
        arrived.synchronize()
        return copy.numpy()

    return functools.cache(array)
