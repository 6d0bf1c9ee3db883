"""Writing that never leaves half a file under its final name, nor replaces a result by accident."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hstorch.errors import HstorchError

SUMMARY = "summary.json"
MODEL = "model.safetensors"
DAGS = "dags"


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(4)}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_out(out: Path, names: tuple[str, ...], overwrite: bool) -> None:
    """Refuses a folder that already has one of the files that a run would write."""
    if out.exists() and not out.is_dir():
        raise HstorchError(f"out={out} is a file; name a folder")
    taken = [name for name in (SUMMARY, *names) if (out / name).exists()]
    if taken and not overwrite:
        raise HstorchError(f"{out} already holds a result ({taken[0]}); choose another out, or add overwrite=true")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden folder to write a result into. On success its files move into `out`, with the summary last."""
    existed = out.exists()
    out.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(prefix=".partial-", dir=out))
    try:
        yield stage
        if (out / SUMMARY).exists():
            (out / SUMMARY).unlink()
            for stale in list((out / DAGS).rglob("*.stp")):
                stale.unlink()
        for path in sorted(filter(Path.is_file, stage.rglob("*")), key=lambda path: path == stage / SUMMARY):
            target = out / path.relative_to(stage)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    finally:
        shutil.rmtree(stage)
        if not existed and not os.listdir(out):
            out.rmdir()
