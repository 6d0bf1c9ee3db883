"""Finds the image files under a folder."""

import os
from collections import deque
from pathlib import Path

from hstorch.errors import ImageError

SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg",
    ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp",
})  # fmt: skip
# Bins and thumbnail stores that systems and file servers leave among photos.
SYSTEM_FOLDERS = frozenset(
    ["__MACOSX", "@eaDir", "#recycle", "$RECYCLE.BIN", "System Volume Information", "lost+found"]
)
OUTPUT_MARK = ".hstorch-output"  # a file in each folder of images that a command wrote
DRAWN = b"drawn by hstorch"  # the comment of a drawn copy, which stays with it when it is moved


def list_images(root: str | os.PathLike[str]) -> dict[str, Path]:
    """Each image's path by its name, which is relative to `root` with `/` between folders. Sorted by name.

    Hidden files and folders are passed over. Links are followed, but no folder is listed twice. A folder that may not
    be read and a broken link to an image are listed, so that reading them tells the user.
    """
    if not os.fspath(root):
        raise ImageError("the path of the images is empty; give a folder of images, or one image")
    top = Path(os.path.expanduser(root))
    if top.is_file():
        return {top.name: top}
    if not top.is_dir():
        raise ImageError(f"{top} does not exist; give a folder of images, or one image")
    found, pending, seen = {}, deque([top]), set(top.resolve().parents)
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
        for entry in entries:
            if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
                continue
            path = folder / entry.name
            if entry.is_symlink() and os.path.isdir(path):
                pending.append(path)  # after the real folders, which so keep their own names
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(path)
            elif path.suffix.lower() in SUFFIXES and (entry.is_symlink() or entry.is_file()):
                found[path.relative_to(top).as_posix()] = path
    if not found:
        raise ImageError(f"there are no images under {top}; looked for {' '.join(sorted(SUFFIXES))}")
    return dict(sorted(found.items()))
