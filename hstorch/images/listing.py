"""Finds the image files under a folder."""

import os
from pathlib import Path

from hstorch.errors import ImageError

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .tif .tiff .bmp .gif .avif .heic .heif .ppm .pgm .pbm .pnm .jp2".split()
)


def list_images(root: str | os.PathLike[str]) -> dict[str, Path]:
    """Each image's path by its name, which is relative to `root` with `/` between folders. Sorted by name.

    Hidden files and folders are passed over. Links are followed, except into a folder that is being listed.
    """
    top = Path(root).expanduser()
    if top.is_file():
        return {top.name: top}
    if not top.is_dir():
        raise ImageError(f"{top} does not exist; give a folder of images, or one image")
    found, pending = {}, [(top, frozenset([top.resolve()]))]
    while pending:
        folder, ancestors = pending.pop()
        for path in folder.iterdir():
            if path.name.startswith("."):
                continue
            if path.is_dir():
                if path.resolve() not in ancestors:
                    pending.append((path, ancestors | {path.resolve()}))
            elif path.suffix.lower() in SUFFIXES:
                found[path.relative_to(top).as_posix()] = path
    if not found:
        raise ImageError(f"there are no images under {top}; looked for {' '.join(sorted(SUFFIXES))}")
    return dict(sorted(found.items()))
