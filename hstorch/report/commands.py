"""The fixed words of the commands that a page completes with what its reader chooses."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from hstorch.storage.files import MODEL

# The old parts' names would not fit the new parts.
NOT_REPEATED = ("out", "overwrite", "resume", "model.boxes", "model.reference", "model.names")


def revising(keys: Mapping[str, Any], training: bool, ending: str) -> list[str]:
    """To save a changed copy of the model beside it. `keys` are those of the run's command line, with its `out`."""
    model = PurePath(keys.get("out" if training else "checkpoint", "MODEL"))
    return [f"checkpoint={model}", f"out={_beside(model, ending)}"]


def relearning(keys: Mapping[str, Any], ending: str) -> list[str]:
    """To learn a scene again from the same photos, with the same settings."""
    kept = {key: value for key, value in keys.items() if key not in NOT_REPEATED} if keys else {"data.root": "PHOTOS"}
    words = [f"{key}={_typed(value)}" for key, value in ({"model": "hso"} | kept).items()]
    return [*words, f"out={_beside(PurePath(keys.get('out', 'MODEL')), ending)}"]


def photos_root(keys: Mapping[str, Any]) -> str | None:
    """What a photo's name must be preceded by to make its path. None where the photos are no files of the user's."""
    if (root := keys.get("data.root")) is None or keys.get("data", "folder") != "folder":
        return None
    return os.path.join(root if os.path.isdir(os.path.expanduser(root)) else os.path.dirname(root), "")


def _beside(model: PurePath, ending: str) -> PurePath:
    folder = model.parent if model.name == MODEL else model
    if folder.name in ("", "..", "~"):
        return folder / ending
    return folder.with_name(f"{folder.name.removesuffix('.safetensors')}-{ending}")


def _typed(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(value)}]"
    return "null" if value is None else str(value)
