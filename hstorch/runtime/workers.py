"""Runs batches side by side: on this process's threads, and across the processes that torchrun started."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from hstorch.ops.batch import Batch
from hstorch.runtime.arrays import CPU
from hstorch.runtime.devices import frozen_float32
from hstorch.runtime.memory import trimmed_heap

Item = TypeVar("Item")
Result = TypeVar("Result")
Records = TypeVar("Records", bound=Batch)

GPU_THREADS = 6  # enough to keep a GPU fed; more only hold memory and wait for the interpreter's lock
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

    def map(self, work: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """The results for consecutive batches of the items, in order, with only a few under way at once."""
        if not self.shared:
            return itertools.chain.from_iterable(self._in_threads(work, self._batches(items)))
        return self._across_processes(work, self._batches(items))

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
        dist.broadcast_object_list(box, 0)
        return cast(Result, _moved(box[0], self.device))

    @property
    def first(self) -> bool:
        return not self.shared or dist.get_rank() == 0

    def _across_processes(self, work: Callable[[Any], Result], batches: Iterable[Any]) -> Iterator[Result]:
        rank, world = dist.get_rank(), dist.get_world_size()
        own = self._in_threads(work, itertools.islice(batches, rank, None, world))
        while True:
            shares: list[Any] = [None] * world
            dist.all_gather_object(shares, _moved(list(itertools.islice(own, BATCHES_A_ROUND)), CPU))
            for turn in itertools.zip_longest(*_moved(shares, self.device), fillvalue=()):
                yield from itertools.chain.from_iterable(turn)
            if len(shares[0]) < BATCHES_A_ROUND:  # the first process has the most
                return

    def _in_threads(self, work: Callable[[Any], Result], batches: Iterable[Any]) -> Iterator[list[Result]]:
        cores = torch.get_num_threads()
        threads = cores if self.device.type == "cpu" else min(cores, GPU_THREADS)
        batches = iter(batches)
        first = list(itertools.islice(batches, 2))
        if threads == 1 or len(first) == 1:
            yield from (self._halving(work, batch) for batch in itertools.chain(first, batches))
            return

        def alone(batch: Any) -> list[Result]:
            return self._halving(work, batch)

        pending: deque[Future[list[Result]]] = deque()
        # Small operators spread badly over cores, so each thread keeps to one. The call sets the number for its own
        # thread and for threads started later, which the `finally` puts back.
        pool = ThreadPoolExecutor(threads, initializer=_use_one_core)
        try:
            for batch in itertools.chain(first, batches):
                pending.append(pool.submit(alone, batch))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _halving(self, work: Callable[[Any], Result], batch: Any) -> list[Result]:
        """Does a batch, or its halves if the device runs out of memory."""
        try:
            with frozen_float32(self.device):
                return [work(batch)]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        middle = len(batch) // 2  # outside the handler, whose traceback still holds the memory
        return self._halving(work, batch[:middle]) + self._halving(work, batch[middle:])


def _use_one_core() -> None:
    torch.get_num_threads()  # a thread's first call initialises it, which would otherwise undo the next line
    torch.set_num_threads(1)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor | Batch):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value
