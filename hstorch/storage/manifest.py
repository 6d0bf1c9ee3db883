"""Which files of a folder belong to the result in it. Its summary lists them, and every other file is the user's."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from hstorch.errors import HstorchError, ImageError
from hstorch.images.listing import OUTPUT_MARK, list_images
from hstorch.storage.files import (
    COCO,
    CONFIG,
    DAGS,
    DESCRIPTORS,
    LINES,
    MODEL,
    OBJECTS,
    REPORT,
    SUMMARY,
    TABLE,
    name_for,
)
from hstorch.storage.results import read_lines, read_summary

UNREADABLE = (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, TypeError, KeyError, yaml.YAMLError)


def usual_files(command: str, kind: str) -> list[str]:
    """What a command writes for that kind of model, without any export."""
    own = [MODEL] if command == "train" else [LINES, TABLE, OBJECTS, *[DESCRIPTORS] * (kind == "rules")]
    return [SUMMARY, CONFIG, REPORT, *own]


def own_files(out: Path) -> set[str]:
    """There are none without a summary, or beside one that another program wrote."""
    with suppress(*UNREADABLE):
        summary = read_summary(out)
        if {"format_version", "command", "model", "model_id"} <= summary.keys():
            names = summary["files"] if "files" in summary else _implied(out, summary)
            return {name for name in names if not Path(name).anchor and ".." not in Path(name).parts}
    return set()


def check_out(out: Path, wanted: Iterable[str], overwrite: bool) -> None:
    """Refuses a folder in which the `wanted` files would harm the user's, or a result that is to be kept."""
    own = own_files(out)
    if own and not overwrite:
        raise HstorchError(f"{out} already holds a result; choose another out, or add overwrite=true")
    check_room(out, wanted, own)


def check_room(out: Path, wanted: Iterable[str], own: Collection[str]) -> None:
    folders = {""}
    for name in wanted:
        path, parent = out / name, name.rpartition("/")[0]
        if os.path.lexists(path) and (name not in own or path.is_dir()):
            raise _in_the_way(path)
        while parent not in folders:
            folders.add(parent)
            if (out / parent).is_symlink() or ((out / parent).is_file() and parent not in own):
                raise _in_the_way(out / parent)
            parent = parent.rpartition("/")[0]
        if path.name == OUTPUT_MARK and name not in own and _holds_images(path.parent):
            raise HstorchError(
                f"{path.parent} holds images that are not from an earlier result, and that would be taken for "
                "output from now on; move them, or choose another out"
            )


def _in_the_way(path: Path) -> HstorchError:
    return HstorchError(f"{path} is not from an earlier result, and would be lost; move it, or choose another out")


def _holds_images(folder: Path) -> bool:
    try:
        return bool(list_images(folder))
    except ImageError:
        return False


def _implied(out: Path, summary: dict[str, Any]) -> Iterator[str]:
    """Release 0.1 kept no list. What it wrote follows from its keys."""
    yield from set(usual_files(summary["command"], summary["model"])) - {OBJECTS}
    with suppress(*UNREADABLE):
        keys = dict(yaml.safe_load((out / CONFIG).read_bytes()))
        if keys.get("export_coco"):
            yield COCO
        if keys.get("export_dags"):
            yield from (name_for(DAGS, row["path"], ".stp") for row in read_lines(out) if row["status"] != "error")
