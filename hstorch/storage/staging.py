"""A result takes its place in one piece, and one command at a time works in a folder."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hstorch.errors import HstorchError
from hstorch.storage.files import SUMMARY, file_in, files_under, writing
from hstorch.storage.manifest import check_room, own_files

LOCK = ".hstorch-lock"
STAGE = ".hstorch-stage"  # a result that is being written
FINISHED = ".hstorch-finished"  # a whole result whose files are being moved into place
REPLACED = ".replaced"  # in that: the files of the earlier result, until they are gone


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Keeps other commands out of a folder, and clears up after a killed one. A new folder that stays empty goes."""
    made = [folder for folder in (out, *out.parents) if not os.path.exists(folder)]
    lock = FileLock(out / LOCK, fallback_to_soft=False)  # a soft lock would outlast a kill
    try:
        with writing(out):
            out.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise HstorchError(f"another command is writing to {out}; wait for it, or choose another out") from None
        try:
            _recover(out)
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release instead
                (out / LOCK).unlink()
            lock.release()
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A hidden folder in a claimed `out`. On success its files replace the result there, with the summary last."""
    stage = out / STAGE
    try:
        with writing(out):
            stage.mkdir()
            yield stage
            earlier = sorted(own_files(out), key=SUMMARY.__ne__)  # so that no summary stands beside half a result
            (stage / REPLACED).write_text(json.dumps(earlier), "ascii")
            for path in filter(Path.is_file, stage.iterdir()):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())  # a network drive may report a full disk only now
            stage.rename(out / FINISHED)
    finally:
        shutil.rmtree(stage, ignore_errors=True)
    _publish(out)


def _recover(out: Path) -> None:
    """A killed run's result is put in place if it was whole, and removed otherwise."""
    shutil.rmtree(out / STAGE, ignore_errors=True)
    if (out / FINISHED).is_dir():
        _publish(out)


def _publish(out: Path) -> None:
    """Safe to repeat after a kill at any point."""
    stage = out / FINISHED
    earlier = json.loads((stage / REPLACED).read_bytes()) if (stage / REPLACED).exists() else []
    names = sorted((name for name in files_under(stage) if name != REPLACED), key=SUMMARY.__eq__)
    try:
        check_room(out, names, set(earlier))  # again, since the run may have taken hours
        with writing(out):
            _remove(out, earlier)
            (stage / REPLACED).unlink(missing_ok=True)
            for name in names:
                (stage / name).replace(file_in(out, name))
            shutil.rmtree(stage)
    except HstorchError as error:
        error.add_note(f"A whole result waits in {stage}; the next command with this out puts it in place.")
        raise


def _remove(out: Path, names: Iterable[str]) -> None:
    """With the folders that this leaves empty."""
    folders = set[Path]()
    for name in names:
        if (out / name).is_file():
            (out / name).unlink()
        folders.update(Path(name).parents[:-1])
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # it holds something of the user's
            (out / folder).rmdir()
