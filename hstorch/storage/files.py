"""Writing that never leaves half a file under its final name, nor replaces a result by accident."""

import os
import secrets
import shutil
from collections.abc import Iterator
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
RESULT_FILES = (SUMMARY, MODEL, CONFIG, REPORT, LINES, TABLE, DESCRIPTORS, COCO, DAGS)

PARTIAL = ".partial-"
FINISHED = ".finished"  # a whole result whose files are being moved into place


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + secrets.token_hex(4))
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    for path in sorted((out / DAGS).rglob("*.stp")):
        path.unlink()
    for folder, _, _ in os.walk(out / DAGS, topdown=False):
        if not os.listdir(folder):
            os.rmdir(folder)
