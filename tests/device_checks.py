"""Two checks that keep the GPU path right on a machine without one. Both watch the calling thread only."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Each of these waits for a GPU to finish.
WAITING_OPERATORS = {"_local_scalar_dense", "nonzero", "unique_consecutive", "_unique2", "unique_dim", "bincount"}
HOST_METHODS = {"numpy", "tolist"}


class _RejectMeta(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        if any(isinstance(leaf, torch.Tensor) and leaf.is_meta for leaf in tree_leaves([args, kwargs, result])):
            raise AssertionError(f"{operator} met a tensor that was made without device=")
        return result


class Counts(TorchDispatchMode):
    operators = 0
    host_reads = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.operators += 1
        self.host_reads += operator.overloadpacket.__name__ in WAITING_OPERATORS
        return operator(*args, **(kwargs or {}))


class _CountCopies(TorchFunctionMode):
    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts.host_reads += getattr(function, "__name__", "") in HOST_METHODS
        return function(*args, **(kwargs or {}))


@contextmanager
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def no_default_device():
    """Fails on any tensor that is made without naming its device."""
    with one_thread(), torch.device("meta"), _RejectMeta():
        yield


@contextmanager
def counted():
    """Counts `.operators` and `.host_reads`. A count that grows with the input shows a Python loop."""
    with one_thread(), Counts() as counts, _CountCopies(counts):
        yield counts
