"""Copies of photos: what they are called, and how they are saved."""

import io
import os
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from hstorch.images.listing import OUTPUT_MARK
from hstorch.storage.files import file_in

COMMON = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")  # what every trainer opens
QUALITY = 95
MARK_TEXT = "hstorch wrote the images in this folder, and does not read them as input.\n"


def split_name(image: str, endings: Iterable[str] = COMMON) -> tuple[str, str]:
    """The stem and the ending of an image's copy. Any other file, a page or a frame becomes a JPEG."""
    stem, ending = os.path.splitext(image)
    if ending.lower() in endings:
        return stem, ending
    file, _, page = image.rpartition("#")
    return f"{file}-{page}" if file and page.isdecimal() else image, ".jpg"


def marks_for(copies: Iterable[str]) -> set[str]:
    """The files that keep each folder of these copies from being read as input."""
    return {f"{name.rpartition('/')[0]}/{OUTPUT_MARK}" for name in copies}


def write_marks(folder: Path, copies: Iterable[str]) -> None:
    for name in marks_for(copies):
        file_in(folder, name).write_text(MARK_TEXT, "ascii")


def save_copy(image: Image.Image, path: Path, comment: bytes = b"") -> None:
    """In the format that its ending names."""
    kind, content = Image.registered_extensions()[path.suffix.lower()], io.BytesIO()
    if kind in ("JPEG", "WEBP"):
        image.save(content, kind, quality=QUALITY, subsampling=0, comment=comment)
    else:
        image.save(content, kind, compress_level=1)
    path.write_bytes(content.getvalue())  # writing by itself, Pillow can miss that the last block was cut short
