"""The command's own process, and the others that torchrun started beside it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from hstorch.cli.exits import tell
from hstorch.errors import HstorchError
from hstorch.runtime.devices import resolve_device
from hstorch.runtime.memory import keep_freed_memory

Result = TypeVar("Result")

# The others wait while one process downloads or writes. torchrun stops them all if one dies.
PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Processes:
    """All do a share of the work. The leader alone writes files and talks to the user."""

    distributed: bool

    @property
    def leader(self) -> bool:
        return not self.distributed or dist.get_rank() == 0

    def say(self, message: str) -> None:
        if self.leader:
            tell(message)

    def device(self, name: str) -> torch.device:
        if self.distributed and name in ("auto", "cuda") and resolve_device(name).type == "cuda":
            name = f"cuda:{os.environ['LOCAL_RANK']}"
        return resolve_device(name)

    def by_leader(self, step: Callable[[], Result]) -> Result:
        """The leader takes the step while the others wait. All get its result, or stop at its error."""
        if not self.distributed:
            return step()
        outcome: list[Any] = [None, None]
        if self.leader:
            try:
                outcome[0] = step()
            except (HstorchError, OSError) as error:
                outcome[1] = str(error)
        dist.broadcast_object_list(outcome, 0)
        if outcome[1] is not None:
            raise HstorchError(outcome[1])
        return cast(Result, outcome[0])


@contextmanager
def processes(device: str) -> Iterator[Processes]:
    keep_freed_memory()
    group = Processes(distributed=int(os.environ.get("WORLD_SIZE", 1)) > 1 and "LOCAL_RANK" in os.environ)
    if not group.distributed:
        yield group
        return
    own = group.device(device)
    if own.type == "cuda":
        torch.cuda.set_device(own)
    dist.init_process_group("nccl" if own.type == "cuda" and dist.is_nccl_available() else "gloo", timeout=PATIENCE)
    try:
        yield group
    finally:
        dist.destroy_process_group()
