"""Writing that never leaves half a file under its final name, nor replaces a result by accident."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hstorch.errors import HstorchError

SUMMARY = "summary.json"
MODEL = "model.safetensors"
CONFIG = "config.yaml"
REPORT = "report.html"
LINES = "results.jsonl"
TABLE = "results.csv"
DESCRIPTORS = "descriptors.npz"
COCO = "coco.json"
DAGS = "dags"
MAPS = "maps"
RESULT_FILES = (SUMMARY, MODEL, CONFIG, REPORT, LINES, TABLE, DESCRIPTORS, COCO, DAGS)

PARTIAL = ".partial-"
LONGEST_NAME = 255  # bytes
FINISHED = ".finished"  # a whole result whose files are being moved into place


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + secrets.token_hex(4))
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def path_for(folder: Path, image: str, suffix: str) -> Path:
    """Of a file about one image. A name that would be too long is cut, and ends in a digest."""
    path = folder / f"{image}{suffix}"
    if len(name := os.fsencode(path.name)) > LONGEST_NAME:
        return path.with_name(f"{path.name[:50]}-{hashlib.sha256(name).hexdigest()[:16]}{suffix}")
    return path


def earlier_maps(out: Path, summary: Path) -> set[Path]:
    """The maps that the result in `out` wrote. Any other file in that folder is the user's."""
    try:
        if not json.loads(summary.read_bytes())["maps"]:
            return set()
        with (out / LINES).open(encoding="utf-8") as lines:
            paths = {path_for(out / MAPS, json.loads(line)["path"], ".npy") for line in lines}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
    return paths & set((out / MAPS).rglob("*.npy"))


def check_maps(out: Path, images: Iterable[str]) -> None:
    """Refuses to write a map over a file that no earlier result wrote."""
    ours = earlier_maps(out, out / SUMMARY)
    for path in (path_for(out / MAPS, image, ".npy") for image in images):
        if path not in ours and path.exists():
            raise HstorchError(f"{path} is not from an earlier result, and would be lost; choose another out")


def check_out(out: Path, overwrite: bool) -> None:
    """Refuses a folder that already has one of the files that a run may write."""
    taken = [name for name in RESULT_FILES if (out / name).exists()]
    if taken and not overwrite:
        raise HstorchError(f"{out} already holds a result ({taken[0]}); choose another out, or add overwrite=true")


def recover(out: Path) -> None:
    """Clears up after a killed run: its result is put in place if it was whole, and removed otherwise."""
    if (out / FINISHED).is_dir():
        _publish(out)
    for stage in out.glob(f"{PARTIAL}*/"):
        shutil.rmtree(stage)


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden folder to write a result into. On success its files move into `out`, with the summary last."""
    existed, stage = out.exists(), out / (PARTIAL + secrets.token_hex(4))
    stage.mkdir(parents=True)
    try:
        yield stage
        for path in filter(Path.is_file, stage.iterdir()):
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # a network drive may report a full disk only now
        stage.rename(out / FINISHED)
        _publish(out)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
        if not existed and not os.listdir(out):
            out.rmdir()


def _publish(out: Path) -> None:
    """Safe to repeat after a kill at any point."""
    stage = out / FINISHED
    if (stage / SUMMARY).exists() and (out / SUMMARY).exists():
        # Hidden at once, so that a summary never stands beside a mix of two results.
        (out / SUMMARY).replace(stage / ".replaced")
    if (stage / ".replaced").exists():
        _remove_files(out / MAPS, earlier_maps(out, stage / ".replaced"))
        _remove_result(out, keep={path.name for path in stage.iterdir()})
        (stage / ".replaced").unlink()
    for path in sorted(filter(Path.is_file, stage.rglob("*")), key=lambda path: path == stage / SUMMARY):
        target = out / path.relative_to(stage)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    shutil.rmtree(stage)


def _remove_result(out: Path, keep: set[str]) -> None:
    for name in set(RESULT_FILES) - keep - {DAGS}:
        (out / name).unlink(missing_ok=True)
    _remove_files(out / DAGS, list((out / DAGS).rglob("*.stp")))


def _remove_files(top: Path, paths: Iterable[Path]) -> None:
    """With the folders, from `top` down, that this leaves empty."""
    for path in paths:
        path.unlink()
        for folder in path.parents:
            if not folder.is_relative_to(top) or os.listdir(folder):
                break
            folder.rmdir()
