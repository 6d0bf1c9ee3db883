"""What both models share: an extractor, learnt tensors, and a file."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar, cast

from torch import Tensor

from hstorch.features.base import Extractor
from hstorch.features.custom import PointFinder
from hstorch.features.factory import restore_extractor
from hstorch.runtime.frozen import FrozenModule
from hstorch.settings.features import FeatureSettings
from hstorch.storage.checkpoint import Checkpoint

Derived = TypeVar("Derived")


class LearntModel(FrozenModule):
    kind: ClassVar[str]

    def __init__(self, extractor: Extractor, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
        """`tensors` are the flat form of what was learnt, and `record` has figures about the training run."""
        super().__init__()
        self.extractor, self.record = extractor, record
        self._derived: dict[str, tuple[list[Tensor | None], Any]] = {}
        for key, tensor in tensors.items():
            self.register_buffer(key, tensor)
        self.to(tensors[min(tensors)].device).eval()

    @property
    def tensors(self) -> dict[str, Tensor]:
        """Those that were given, on the model's present device."""
        return {
            key: tensor
            for key, tensor in self.named_buffers(recurse=False, remove_duplicate=False)
            if key != "like_output"
        }

    def derived(self, name: str, build: Callable[[], Derived]) -> Derived:
        """What is built from the tensors, kept until they move or are loaded anew, so that no batch pays for it."""
        owners = list(self._buffers.values())
        theirs, value = self._derived.get(name, (None, None))
        if theirs is None or any(ours is not each for ours, each in zip(owners, theirs, strict=True)):
            self._derived[name] = owners, (value := build())
        return cast(Derived, value)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self._derived = {}  # or it would hold the old device's memory
        return super()._apply(fn, recurse)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._derived = {}
        super()._load_from_state_dict(*arguments, **options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_derived": {}}  # type: ignore[no-untyped-call]

    def lineage(self, change: str) -> dict[str, Any]:
        """The record of a model that is made from this one."""
        step = {"parent": self.model_id, "change": change}
        return self.record | {"parent": step["parent"], "changes": [*self.record.get("changes", ()), step]}

    def facts(self) -> dict[str, Any]:
        """All that affects results besides the tensors and the features, ready for JSON."""
        raise NotImplementedError

    def checkpoint(self) -> Checkpoint:
        # The weights are in the file, so the path that they came from says nothing, except about the user's disk.
        features = asdict(self.extractor.settings) | {"weights": None}
        return Checkpoint(self.kind, self.facts() | {"features": features}, dict(self.state_dict()), self.record)

    @classmethod
    def unpack(cls, checkpoint: Checkpoint, features: PointFinder | None) -> tuple[Extractor, dict[str, Tensor]]:
        """The extractor of a saved model, and its other tensors."""
        settings = FeatureSettings(**checkpoint.settings["features"])
        return restore_extractor(settings, cls.kind, checkpoint.tensors, features)

    @property
    def model_id(self) -> str:
        return self.checkpoint().model_id

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Writes `model.safetensors` into a folder, or to a path that ends in `.safetensors`."""
        return self.checkpoint().write(path, overwrite)
