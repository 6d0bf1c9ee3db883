"""CUDA graphs. For one photo a GPU mostly waits for its next operator, and a graph launches hundreds in one call."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import constants_used
from hstorch.runtime.precision import token_dtype

Step = TypeVar("Step", bound=Callable[..., Any])

OFTEN = 3  # calls with the same shapes, after which a step is worth recording
MOST = 200  # graphs of one model

_thread = threading.local()


def replayed(step: Step) -> Step:
    """Marks a step that never waits for the device, and depends on nothing but its arguments.

    The first is a lasting part of the model. The others hold the tensors that change, and values that select a graph.
    """

    @functools.wraps(step)
    def call(owner: Any, *arguments: Any) -> Any:
        if (graphs := getattr(_thread, "graphs", None)) is None:
            return step(owner, *arguments)
        _thread.graphs = None  # the steps within it are part of its graph
        try:
            return graphs.run(step, owner, arguments)
        finally:
            _thread.graphs = graphs

    return cast(Step, call)


@dataclass(frozen=True)
class _Recording:
    graph: Any
    inputs: list[Tensor]
    output: Any
    needs: Any  # what the graph reads, which must not be freed


class Graphs:
    """Those of one model on one GPU. They share their memory, so one thread at a time may use them."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.lock = device, threading.Lock()
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.calls, self.recordings = Counter[Hashable](), dict[Hashable, _Recording | None]()
        self.failed: Any = None  # a graph. Freeing it would free a workspace that the others use

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The work within must end by waiting for the GPU. Where another thread has the graphs, it runs without."""
        if not self.lock.acquire(blocking=False):
            yield
            return
        _thread.graphs = self
        try:
            with torch.cuda.device(self.device):
                yield
        finally:
            _thread.graphs = None
            self.lock.release()

    def run(self, step: Callable[..., Any], owner: Any, arguments: tuple[Any, ...]) -> Any:
        tensors = list[Tensor]()
        key = step, id(owner), _form(arguments, tensors), token_dtype(self.device), torch.is_inference_mode_enabled()
        if key not in self.recordings and len(self.recordings) < MOST and self.failed is None:
            self.calls[key] += 1
            if self.calls[key] >= OFTEN:
                self.recordings[key] = self._record(step, owner, arguments, [each.clone() for each in tensors])
        if (recording := self.recordings.get(key)) is None:
            return step(owner, *arguments)
        for kept, given in zip(recording.inputs, tensors, strict=True):
            kept.copy_(given)
        recording.graph.replay()
        return _changed(recording.output, Tensor.clone)

    def _record(self, step: Callable[..., Any], owner: Any, arguments: Any, inputs: list[Tensor]) -> _Recording | None:
        """None for a step without work, and if CUDA refuses, as when another thread waits for the whole device."""

        def call() -> Any:
            each = iter(inputs)
            return step(owner, *_changed(arguments, lambda _: next(each)))

        graph, ours = torch.cuda.CUDAGraph(), torch.cuda.current_stream(self.device)
        results = list[Tensor]()
        _form(call(), results)  # this builds what is kept, which can't be done while recording
        if not any(map(torch.numel, results)):
            return None
        self.stream.wait_stream(ours)
        try:
            with torch.cuda.stream(self.stream), constants_used() as constants:
                call()  # and what the libraries keep for each stream
                self.stream.synchronize()
                graph.capture_begin(self.pool, capture_error_mode="thread_local")
                try:
                    output = call()
                finally:
                    graph.capture_end()
        except RuntimeError:
            self.failed = graph
            return None
        return _Recording(graph, inputs, output, (owner, arguments, constants))


def _is_record(value: Any) -> bool:
    return isinstance(value, Batch) or (is_dataclass(value) and any(type(e) is Tensor for e in vars(value).values()))


def _form(value: Any, tensors: list[Tensor]) -> Hashable:
    """All but the values of its tensors, which are added to the list."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return value.shape, value.dtype
    if _is_record(value):
        return type(value), *(_form(getattr(value, field.name), tensors) for field in fields(value))
    if isinstance(value, tuple | list):
        return tuple(_form(each, tensors) for each in value)
    return id(value) if is_dataclass(value) else cast(Hashable, value)


def _changed(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """Its tensors, in the same order."""
    if isinstance(value, Tensor):
        return change(value)
    if _is_record(value):
        return type(value)(*(_changed(getattr(value, field.name), change) for field in fields(value)))
    return type(value)(_changed(each, change) for each in value) if isinstance(value, tuple | list) else value
