"""The names of a result's files, and writing that never leaves half a file under its final name."""

import errno
import hashlib
import os
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hstorch.errors import HstorchError

SUMMARY = "summary.json"
MODEL = "model.safetensors"
CONFIG = "config.yaml"
REPORT = "report.html"
LINES = "results.jsonl"
TABLE = "results.csv"
OBJECTS = "objects.csv"
DESCRIPTORS = "descriptors.npz"
COCO = "coco.json"
DAGS = "dags"
MAPS = "maps"

PARTIAL = ".partial-"
LONGEST_NAME = 255  # bytes

NO_LOCKS = "the drive has no file locks; mount it with locks, or choose a folder on another disk"
WRITE_FAULTS = {
    errno.ENOSPC: "the disk is full; free some space, or choose a folder on another disk",
    errno.EDQUOT: "the disk quota is used up; free some space, or choose a folder on another disk",
    errno.EROFS: "the disk is read-only; choose a folder on another disk",
    errno.EACCES: "permission is denied; change the folder's permissions, or choose another folder",
    errno.EPERM: "permission is denied; change the folder's permissions, or choose another folder",
    errno.ENOLCK: NO_LOCKS,
    errno.EOPNOTSUPP: NO_LOCKS,
    errno.ENOSYS: NO_LOCKS,
    errno.EFBIG: "a file is larger than this disk or `ulimit -f` allows; raise the limit, or choose another disk",
}


class WriteError(HstorchError, OSError):
    """Names the path, the cause and the mend."""


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Explains a failure to write a file or a folder. The system's own error names no path, or a temporary one."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        named = Path(os.path.abspath(error.filename if isinstance(error.filename, str | Path) else target))
        whole = Path(os.path.abspath(target))
        if not (named.is_relative_to(whole) or whole.is_relative_to(named) or named.name.startswith(PARTIAL)):
            raise
        if error.filename is None and error.errno not in WRITE_FAULTS:  # it may as well come from reading
            raise
        cause = WRITE_FAULTS.get(error.errno or 0, f"{error.strerror}; choose another folder")
        failure = WriteError(f"cannot write to {target}: {cause}")
        failure.errno = error.errno
        raise failure from error


def write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(PARTIAL + secrets.token_hex(4))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def name_for(folder: str, image: str, suffix: str) -> str:
    """Of a file about one image. A name that would be too long is cut, and ends in a digest."""
    parent, _, name = f"{folder}/{image}{suffix}".rpartition("/")
    if len(encoded := os.fsencode(name)) > LONGEST_NAME:
        name = f"{name[:50]}-{hashlib.sha256(encoded).hexdigest()[:16]}{suffix}"
    return f"{parent}/{name}"


def distinct(folder: str, wishes: Iterable[tuple[str, str]]) -> Iterator[str]:
    """A name for each stem and ending, which differs from the others on a disk that ignores case too."""
    taken = set[str]()
    for stem, ending in wishes:
        name, number = name_for(folder, stem, ending), 1
        while (folded := unicodedata.normalize("NFD", name.casefold())) in taken:
            number += 1
            name = name_for(folder, f"{stem}-{number}", ending)
        taken.add(folded)
        yield name


def files_for(folder: str, images: Sequence[str], suffix: str) -> dict[str, str]:
    """The name of a file about each image."""
    return dict(zip(images, distinct(folder, ((image, suffix) for image in images)), strict=True))


def file_in(folder: Path, name: str) -> Path:
    """The path for a new file, with its folders made."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def files_under(folder: Path) -> Iterator[str]:
    """Their names, relative to it and with `/` between folders."""
    for parent, _, names in os.walk(folder):
        yield from ((Path(parent).relative_to(folder) / name).as_posix() for name in names)
