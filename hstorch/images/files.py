"""Opens image files with Pillow, and words its failures for the user."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from hstorch.errors import ImageError

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 million
# Whatever a file's name says. Pillow's other readers include one that runs Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000")
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
TOO_LARGE = f"the image has more than {MAX_PIXELS:,} pixels; scale it down"


class _RaisedLimit:
    """Pillow's own limit is a global, and below a phone's 200 megapixels. It is ours only while a file is open."""

    def __init__(self) -> None:
        self.lock, self.readers, self.theirs = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self.lock:
            if self.readers == 0:
                self.theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self.readers += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.readers -= 1
            if self.readers == 0:
                Image.MAX_IMAGE_PIXELS = self.theirs


RAISED_LIMIT = _RaisedLimit()


@contextmanager
def opened(image: str | os.PathLike[str] | Image.Image) -> Iterator[Image.Image]:
    """The image with only its header read. What goes wrong in decoding it inside the block is an ImageError too."""
    try:
        if isinstance(image, Image.Image):
            yield image
            return
        with RAISED_LIMIT, _open(os.path.expanduser(image)) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ImageError(TOO_LARGE)
            yield file
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(TOO_LARGE) from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
        raise ImageError("the file is cut short" if "truncated" in cause.lower() else cause) from error


def _open(path: str) -> Image.Image:
    try:
        return Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        with open(path, "rb") as file:
            start = file.read(12)
    if not start:
        raise ImageError("the file is empty")
    if start[4:8] != b"ftyp" or start[8:] not in HEIF_BRANDS:
        raise ImageError("the file is damaged, or not an image")
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ImageError('HEIC files need the heif extra: pip install ".[heif]"') from None
    return HeifImageFile(path)
