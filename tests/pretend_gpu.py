"""A GPU for machines without one. Its tensors stay on the CPU, but say that they are on a GPU, and obey its rules.

Code takes its GPU branches, tensors of the two devices don't mix, and each wait for the GPU's queue is counted. It
watches the calling thread only.
"""

import time
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import torch
from device_checks import one_thread
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torchvision.io import decode_jpeg

GPU, CPU = torch.device("cuda", 15), torch.device("cpu")  # not a real one's index, whose constants are cached
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__complex__", "__index__", "equal", "allclose"}
# Their results' shapes depend on values, or they check their results on the host.
WAITING = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
WAITING |= {f"linalg_{name}" for name in ("solve", "inv", "cholesky", "eigh", "svd", "lstsq")}
FROM_HOST = {"tensor", "as_tensor", "new_tensor"}
INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}


def on_gpu(value):
    return isinstance(value, torch.Tensor) and value.__dict__.get("pretends", False)


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seconds = 0.0  # in the GPU's operators
        self.waits = Counter()  # by the line of the package that caused them

    def wait(self):
        ours = [at for at in traceback.extract_stack() if "/hstorch/" in at.filename and "runtime/" not in at.filename]
        self.waits[f"{ours[-1].filename.rpartition('/hstorch/')[2]}:{ours[-1].lineno}" if ours else "caller"] += 1

    def event(self):
        """It has happened once the host has waited for anything later."""
        earlier = self.waits.total()
        return SimpleNamespace(synchronize=lambda: self.waits.total() > earlier or self.wait())

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start, result = time.perf_counter(), self._called(function, args, kwargs)
        self.seconds += any(map(on_gpu, tree_leaves([args, result]))) * (time.perf_counter() - start)
        return result

    def _called(self, function, args, kwargs):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__" and on_gpu(args[0]):
            facts = {"device": GPU, "is_cpu": False, "is_cuda": True}
            if (attribute := getattr(function.__self__, "__name__", "")) in facts:
                return facts[attribute]
        if name in ("is_pinned", "record_stream"):
            return False
        kwargs.pop("pin_memory", None)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args, kwargs)
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        there = any(map(on_gpu, tensors))
        if there:
            self._check(name, args, kwargs, tensors)
        if kwargs.get("device") is not None:
            there, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        if there and name in FROM_HOST and not on_gpu(args[-1]):
            self.wait()
        result = function(*args, **kwargs)
        return _marked(result) if there else result

    def _moved(self, name, args, kwargs):
        tensor = args[0]
        device, dtype, non_blocking, _ = (
            (torch.device(name), None, False, None) if name != "to" else _asked(args, kwargs)
        )
        there = on_gpu(tensor) if device is None else device.type == "cuda"
        crosses = there != on_gpu(tensor)
        if crosses and not non_blocking:
            self.wait()
        result = tensor.to(dtype or tensor.dtype, copy=crosses or kwargs.get("copy", False))
        return _marked(result) if there else result

    def _check(self, name, args, kwargs, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on the GPU can't become an array")
        strays = [each for each in tensors if not on_gpu(each) and each.ndim]
        if name in INDEXING and on_gpu(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            masks = [each for each in indices if isinstance(each, torch.Tensor) and each.dtype == torch.bool]
            fills = name == "__setitem__" and len(indices) == 1 and not isinstance(args[2], torch.Tensor)
            numbers = [each for each in indices if on_gpu(each) and not each.ndim]
            if strays or numbers or (masks and not fills) or any(isinstance(each, list) for each in indices):
                self.wait()
        elif strays and name not in ("copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "__set__"):
            raise RuntimeError(f"{name} got tensors of both the GPU and the CPU")
        repeats = name == "repeat_interleave" and isinstance(args[1], torch.Tensor) and "output_size" not in kwargs
        if name in READS or name in WAITING or repeats:
            self.wait()
        if name in ("median", "nanmedian") and len(args) + len(kwargs) > 1:
            assert not torch.are_deterministic_algorithms_enabled(), f"{name} along a dimension is not deterministic"


def _decode_jpeg(files, mode, device):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return _marked(decode_jpeg(files, mode))


def _asked(args, kwargs):
    if len(args) > 1 and isinstance(args[1], torch.Tensor):
        return GPU if on_gpu(args[1]) else CPU, args[1].dtype, False, None
    return torch._C._nn._parse_to(*args[1:], **{key: value for key, value in kwargs.items() if key != "copy"})


def _marked(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, torch.Tensor):
            leaf.pretends = True
    return result


@contextmanager
def pretend_gpu():
    """Gives the mode, whose `waits` may be read and cleared."""
    mode, autocast = PretendGpu(), torch.autocast
    cuda = {
        "device_count": lambda: GPU.index + 1,
        "current_device": lambda: GPU.index,
        "get_device_capability": lambda _: (9, 0),
        "current_stream": lambda _: SimpleNamespace(synchronize=mode.wait, record_event=mode.event, wait_stream=id),
        "Stream": lambda *_, **__: SimpleNamespace(synchronize=mode.wait, wait_stream=id),
        "stream": nullcontext,
        "device": nullcontext,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch("torch.autocast", lambda device_type, *args, **more: autocast("cpu", *args, **more)))
        stack.enter_context(patch("torchvision.io.decode_jpeg", _decode_jpeg))
        # Modules then take new parameters, where they would otherwise keep the old ones with new data.
        stack.enter_context(patch("torch.__future__.get_overwrite_module_params_on_conversion", lambda: True))
        stack.enter_context(patch("torch.nn.modules.module.Parameter", _parameter))
        with one_thread(), mode:
            yield mode


def any_gpu():
    """A real one if there is one."""
    return nullcontext() if torch.cuda.is_available() else pretend_gpu()


def on_both(function, *arguments):
    """Its result on the CPU, and by its branch for a GPU."""
    with pretend_gpu():
        there = function(*(each.to("cuda") if isinstance(each, torch.Tensor) else each for each in arguments)).cpu()
    return function(*arguments), there


@contextmanager
def deterministic():
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class _ParameterType(type):
    def __instancecheck__(cls, value):
        return isinstance(value, torch.nn.Parameter)

    def __call__(cls, data, requires_grad=True):
        parameter = torch.nn.Parameter(data, requires_grad)
        return _marked(parameter) if on_gpu(data) else parameter


_parameter = _ParameterType("Parameter", (), {})
