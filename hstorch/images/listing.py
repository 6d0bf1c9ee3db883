"""Finds the image files under a folder."""

import os
from collections import deque
from pathlib import Path

from hstorch.errors import ImageError
from hstorch.images.formats import IMAGES, LISTED, is_document, starts_as_photo, suffix_of

# Bins and thumbnail stores that systems and file servers leave among photos.
SYSTEM_FOLDERS = frozenset(
    ["__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"]
)
OUTPUT_MARK = ".hstorch-output"  # a file in each folder of images that a command wrote
DRAWN = b"drawn by hstorch"  # the comment of a drawn copy, which stays with it when it is moved


def list_images(root: str | os.PathLike[str]) -> dict[str, Path]:
    """Each file's path by its name, which is relative to `root` with `/` between folders. Sorted by name.

    Hidden files and folders, and our own output, are passed over. Links are followed, but no folder is listed twice.
    A closed folder, a broken link, a PDF and a picture of another kind or ending are listed, so that they get an error.
    """
    if not os.fspath(root):
        raise ImageError("the path of the images is empty; give a folder of images, or one image")
    top = Path(os.path.expanduser(root))
    if not top.is_dir() and (top.is_file() or top.with_name(top.name.rpartition("#")[0] or top.name).is_file()):
        return {top.name: top}
    if not top.is_dir():
        raise ImageError(f"{top} does not exist; give a folder of images, or one image")
    found, pending, seen = {}, deque([top]), set(top.resolve().parents)
    ours = False
    while pending:
        folder = pending.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except PermissionError:
            if folder == top:
                raise
            found[folder.relative_to(top).as_posix()] = folder
            continue
        if any(entry.name == OUTPUT_MARK for entry in entries):
            ours = True
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            path = folder / entry.name
            if entry.is_symlink() and os.path.isdir(path):
                pending.append(path)  # after the real folders, which so keep their own names
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif _is_picture(entry):
                found[path.relative_to(top).as_posix()] = path
    if ours and not found:
        raise ImageError(f"{top} holds only images that hstorch wrote; give the folder of the originals")
    if not found:
        raise ImageError(f"there are no images under {top}; looked for {' '.join(sorted(IMAGES))}")
    return dict(sorted(found.items()))


def _is_picture(entry: os.DirEntry[str]) -> bool:
    if suffix_of(entry) in LISTED:
        return entry.is_symlink() or entry.is_file()
    return os.path.isfile(entry) and (starts_as_photo(entry) or is_document(entry))
