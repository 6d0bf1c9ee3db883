"""What a training run has finished so far, so that it can go on after it was stopped."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hstorch.errors import HstorchError
from hstorch.images.collection import Collection
from hstorch.storage.files import PARTIAL, write_whole

FIRST = "run.safetensors"  # written before any step, so the steps beside it are ours


@dataclass(frozen=True)
class State:
    """Named groups of tensors in a folder. Without a folder, nothing is kept."""

    folder: Path | None
    writer: bool = True  # of several processes, all read and one writes

    @classmethod
    def open(cls, folder: str | os.PathLike[str] | None, images: Collection, settings: Any, writer: bool) -> "State":
        """Refuses a folder left by a run on other images, or with other `settings`, which are anything JSON holds."""
        if folder is None:
            return cls(None)
        state = cls(Path(folder).expanduser(), writer)
        digest = hashlib.sha256(json.dumps([settings, images.fingerprint()], sort_keys=True).encode()).digest()
        ours = torch.frombuffer(bytearray(digest), dtype=torch.uint8)
        theirs = state.read("run", ours.device)
        if theirs is None:
            state.write("run", {"digest": ours})
        elif not torch.equal(theirs["digest"], ours):
            raise HstorchError(
                f"cannot resume from {folder}: that run had other images or settings; repeat its command, or start anew"
            )
        return state

    def read(self, name: str, device: torch.device) -> dict[str, Tensor] | None:
        if self.folder is None or not (path := self.folder / f"{name}.safetensors").exists():
            return None
        try:
            return {key: tensor.to(device) for key, tensor in safetensors.torch.load(path.read_bytes()).items()}
        except safetensors.SafetensorError:
            return None  # a power cut can leave a file empty; the step is then done again

    def write(self, name: str, tensors: dict[str, Tensor]) -> None:
        if self.folder is not None and self.writer:
            copies = {key: tensor.cpu().clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}
            write_whole(self.folder / f"{name}.safetensors", safetensors.torch.save(copies))


def has_state(folder: Path) -> bool:
    return (folder / FIRST).is_file()


def check_state(folder: Path) -> None:
    """Refuses a place where a run's steps could not be told from the user's files."""
    if folder.is_file() or (not has_state(folder) and any(folder.glob("*.safetensors"))):
        raise HstorchError(f"{folder} is not from an earlier run, and would be lost; move it, or choose another out")


def clear_state(folder: Path) -> None:
    """Removes a run's steps, and nothing else."""
    steps = sorted(folder.glob("*.safetensors"), key=lambda path: path.name == FIRST) if has_state(folder) else []
    for path in [*folder.glob(PARTIAL + "[0-9a-f]" * 8), *steps]:
        path.unlink()
    with suppress(OSError):
        folder.rmdir()
