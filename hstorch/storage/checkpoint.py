"""A model on disk: one safetensors file, with a JSON header as its metadata. Reading it runs no code from it."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from hstorch.errors import FormatError, HstorchError
from hstorch.runtime.arrays import to_numpy
from hstorch.storage.files import MODEL, write_whole
from hstorch.storage.migrations import FORMAT_VERSION, migrate

KEY = "hstorch"


@dataclass(frozen=True)
class Checkpoint:
    kind: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    training: dict[str, Any]  # figures about the training run, which don't affect results

    @property
    def model_id(self) -> str:
        """A digest of all that affects results. It doubles as the file's checksum."""
        digest = hashlib.sha256(json.dumps([self.kind, self.settings], sort_keys=True).encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode() + to_numpy(tensor).tobytes())
        return digest.hexdigest()[:16]

    def write(self, location: str | os.PathLike[str], overwrite: bool) -> Path:
        path = model_path(location)
        header = {"format_version": FORMAT_VERSION, "model_id": self.model_id, "kind": self.kind}
        header |= {"settings": self.settings, "training": self.training}
        tensors = {name: tensor.cpu().contiguous() for name, tensor in self.tensors.items()}
        content = safetensors.torch.save(tensors, {KEY: json.dumps(header)})
        if path.exists() and not overwrite and path.read_bytes() != content:
            raise HstorchError(f"{path} holds another model; choose another place, or pass overwrite=True")
        write_whole(path, content)
        return path

    @classmethod
    def read(cls, location: str | os.PathLike[str]) -> "Checkpoint":
        path = model_path(location)
        if not path.is_file():
            raise FormatError(f"there is no model at {path}; give the out folder of a training run, or its {MODEL}")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if KEY not in metadata:
                    raise FormatError(f"{path} is a safetensors file, but not an hstorch model")
                header = json.loads(metadata[KEY])
                if header["format_version"] > FORMAT_VERSION:
                    raise FormatError(
                        f"{path} has format version {header['format_version']}, and this release reads up to "
                        f"{FORMAT_VERSION}; upgrade hstorch"
                    )
                # Copies, since the tensors would otherwise be views of a file that may be replaced.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            checkpoint = cls(header["kind"], header["settings"], tensors, header["training"])
            if checkpoint.model_id != header["model_id"]:
                raise FormatError(f"{path} is damaged: its content does not match its checksum")
            migrate(header["format_version"], checkpoint.kind, checkpoint.settings, checkpoint.tensors)
        except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError, RecursionError) as error:
            raise FormatError(f"{path} is damaged, or not an hstorch model ({error})") from error
        return checkpoint


def model_path(location: str | os.PathLike[str]) -> Path:
    path = Path(location).expanduser()
    return path if path.is_file() or (path.suffix == ".safetensors" and not path.is_dir()) else path / MODEL
