"""Runs batches side by side: on this process's threads, and across the processes that torchrun started."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from hstorch.ops.batch import Batch
from hstorch.runtime.arrays import CPU, each_tensor
from hstorch.runtime.devices import callers_stream, prepare
from hstorch.runtime.memory import trimmed_heap
from hstorch.runtime.precision import frozen_float32
from hstorch.runtime.threads import Turns, pool_of

Item = TypeVar("Item")
Result = TypeVar("Result")
Records = TypeVar("Records", bound=Batch)

GPU_BATCHES = 3  # at once. More threads would only contend for the interpreter's lock; the other cores help these
BATCHES_A_ROUND = 16  # that each process does between exchanges
LARGE_PASS = 256  # records, from which a pass leaves enough holes in the heap to be worth trimming


@dataclass(frozen=True)
class Workers:
    """Each thread takes a whole batch through decoding, the device and the solver, so those stages overlap."""

    device: torch.device
    batch_size: int
    shared: bool = False  # every process of torch.distributed makes the same calls, and takes a share of each

    def lighter(self) -> "Workers":
        """For work on words or points, which take a fraction of the memory that pixels do."""
        return replace(self, batch_size=2 * self.batch_size)

    def over(self, work: Callable[[Records], Result], records: Records) -> list[Result]:
        """The results for consecutive batches of the records."""
        with trimmed_heap(len(records) >= LARGE_PASS):
            return list(self.map(lambda rows: work(records[rows.start : rows.stop]), range(len(records))))

    def map(
        self, work: Callable[[Any], Result], items: Iterable[Any], first: Callable[[Any], Any] = lambda batch: batch
    ) -> Iterator[Result]:
        """The results for consecutive batches of the items, in order, with only a few under way at once.

        Each batch passes through `first` in the caller's thread, and so in its turn.
        """
        if not self.shared:
            return itertools.chain.from_iterable(self._in_threads(work, map(first, self._batches(items))))
        own = itertools.islice(self._batches(items), dist.get_rank(), None, dist.get_world_size())
        return self._across_processes(self._in_threads(work, map(first, own)))

    def _batches(self, items: Iterable[Any]) -> Iterator[Sequence[Any]]:
        """Slices of a sequence, so that a range gives ranges; lists from anything else."""
        if isinstance(items, Sequence):
            return (items[start : start + self.batch_size] for start in range(0, len(items), self.batch_size))
        rest = iter(items)
        return iter(lambda: list(itertools.islice(rest, self.batch_size)), [])

    def agreed(self, value: Result) -> Result:
        """The first process's value. Machines round differently, and must not drift into different calls."""
        if not self.shared:
            return value
        box = [_moved(value, CPU)]
        with self._current():
            dist.broadcast_object_list(box, 0)
        return _moved(box[0], self.device)

    @property
    def first(self) -> bool:
        return not self.shared or dist.get_rank() == 0

    def _current(self) -> AbstractContextManager[Any]:
        """NCCL sends objects from the current GPU, which is the first in every process unless the user chose."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def _across_processes(self, own: Iterator[list[Result]]) -> Iterator[Result]:
        while True:
            shares: list[Any] = [None] * dist.get_world_size()
            ours = _moved(list(itertools.islice(own, BATCHES_A_ROUND)), CPU)
            with self._current():
                dist.all_gather_object(shares, ours)
            for turn in itertools.zip_longest(*_moved(shares, self.device), fillvalue=()):
                yield from itertools.chain.from_iterable(turn)
            if len(shares[0]) < BATCHES_A_ROUND:  # the first process has the most
                return

    def _in_threads(self, work: Callable[[Any], Result], batches: Iterable[Any]) -> Iterator[list[Result]]:
        cores = torch.get_num_threads()
        threads = cores if self.device.type == "cpu" else min(cores, GPU_BATCHES)
        batches, turns = iter(batches), Turns()
        first = list(itertools.islice(batches, 2))
        if threads == 1 or len(first) <= 1:
            yield from (self._halving(work, batch, turns) for batch in itertools.chain(first, batches))
            return
        prepare(self.device)
        pool, on_stream = pool_of(threads, cores), callers_stream(self.device)

        def run(batch: Any) -> list[Result]:
            with on_stream():
                return self._halving(work, batch, turns)

        pending: deque[Future[list[Result]]] = deque()
        try:
            for batch in itertools.chain(first, batches):
                pending.append(pool.submit(run, batch))
                if len(pending) > threads * (2 if self.device.type == "cpu" else 1):  # a GPU's batches are large
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])

    def _halving(self, work: Callable[[Any], Result], batch: Any, turns: Turns) -> list[Result]:
        """Does a batch. If the device runs out of memory, does it alone, and then in halves."""
        with turns.taken() as alone:
            try:
                with frozen_float32(self.device):
                    return [work(batch)]
            except torch.OutOfMemoryError:
                if alone and len(batch) == 1:
                    raise
                turns.scarce = True
        # Outside the handler, whose traceback still holds the memory.
        parts = (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if alone else (batch,)
        return [result for part in parts for result in self._halving(work, part, turns)]


def _moved(value: Result, device: torch.device) -> Result:
    return each_tensor(lambda tensor: tensor.to(device), value)
