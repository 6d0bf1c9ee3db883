"""Every format but TIFF, by way of Pillow."""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from hstorch.errors import ImageError
from hstorch.images.formats import MAX_PIXELS, TOO_LARGE
from hstorch.images.gamma import stated_gamma
from hstorch.images.listing import DRAWN
from hstorch.images.profiles import adobe_rgb, is_srgb, to_srgb
from hstorch.images.raster import Raster
from hstorch.runtime.overrides import Override

# Whatever a file's name says. Pillow's other readers include one that runs Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "DIB", "GIF", "AVIF", "PPM", "JPEG2000")
ENDINGS = {"JPEG": ".jpg", "MPO": ".jpg", "JPEG2000": ".jp2"}  # where they are not the format's name
HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
UNKNOWN = "it is not an image in a format that is read, such as 8-bit JPEG, PNG, TIFF or WebP, or its header is cut"

Draft = Callable[[int, int], tuple[int, int]]  # from a width and a height, the least that is needed of them


RAISED_LIMIT = Override((Image, "MAX_IMAGE_PIXELS", MAX_PIXELS))  # Pillow's own is below a phone's 200 megapixels


def count_frames(file: BinaryIO) -> int:
    with _opened(file) as image:
        return _frames(image)


def header(file: BinaryIO) -> tuple[str, int]:
    """The usual ending of its format, and its pixels."""
    with _opened(file) as image:
        return ENDINGS.get(str(image.format), f".{image.format}".lower()), image.width * image.height


def read_frame(file: BinaryIO, frame: int, draft: Draft | None) -> tuple[Raster, int]:
    """With the number of frames. A large JPEG gives only as much as `draft` asks for."""
    with _opened(file) as image:
        count, gamma = _frames(image), stated_gamma(image)
        image.seek(frame)
        if (size := image.size)[0] * size[1] > MAX_PIXELS:
            raise ImageError(TOO_LARGE)
        if image.info.get("comment") == DRAWN:
            raise ImageError("it is a copy that hstorch has drawn on; give the original")
        if draft is not None and image.format in ("JPEG", "MPO"):
            image.draft(None, draft(*size))
        deep = _deep_colour(file, image)
        raster = _stored(image) if deep is None else Raster.of(deep, profile=_profile(image))
        return replace(raster.stating(gamma), original=size).upright(_tag(image, ExifTags.Base.Orientation)), count


def is_plain_jpeg(content: bytes, most_pixels: int, draft: Draft | None) -> bool:
    """Whether decoding is all there is to do: it is whole, upright, sRGB or grey, and `draft` would keep all."""
    if not (content.startswith(b"\xff\xd8") and content.endswith(b"\xff\xd9")):
        return False
    try:
        image = JpegImageFile(file := io.BytesIO(content))
        size, info, scanned = image.size, image.info, file.tell() < len(content) - 2
        if draft is not None:
            image.draft(None, draft(*size))
    except Exception:  # reading it as any other file names the cause
        return False
    whole = (
        image.size == size and size[0] * size[1] <= most_pixels and "mp" not in info and info.get("comment") != DRAWN
    )
    colours = image.mode in ("L", "RGB") and is_srgb(_profile(image), len(image.mode))
    upright = not info.keys() & {"exif", "xmp"} or _tag(image, ExifTags.Base.Orientation) in (None, 1)
    whole &= scanned and "progressive" not in info  # only Pillow notices that later scans are lost
    return whole and colours and upright and info.get("adobe_transform", 1) == 1  # or it holds RGB in place of YCbCr


def from_image(image: Image.Image) -> Raster:
    gamma = stated_gamma(image)
    raster = _stored(image).stating(gamma)
    return raster.upright(_tag(image, ExifTags.Base.Orientation))  # only now: a TIFF turns itself as it loads


@contextmanager
def _opened(file: BinaryIO) -> Iterator[Image.Image]:
    """With only its header read."""
    start = file.read(12)
    file.seek(0)
    with RAISED_LIMIT:
        try:
            yield Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:
            raise ImageError(TOO_LARGE) from None
        except UnidentifiedImageError:
            if start[4:8] != b"ftyp" or start[8:] not in HEIF_BRANDS:
                raise ImageError(UNKNOWN) from None
            yield _heif(file)


def _frames(image: Image.Image) -> int:
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # its others are previews or depth maps


def _heif(file: BinaryIO) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ImageError('HEIC files need the heif extra: pip install ".[heif]"') from None
    file.seek(0)
    return HeifImageFile(file)


def _stored(image: Image.Image) -> Raster:
    image.load()
    profile = _profile(image)
    if image.mode == "CMYK":
        return Raster(to_srgb(np.asarray(image), profile))
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        levels, key = np.asarray(image), image.info.get("transparency")
        alpha = None if key is None else (levels != key).astype(np.uint8) * 255
        # Pillow inverts a TIFF whose zero is white only if it has 8 bits or fewer.
        inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        return Raster(levels[..., None], alpha, profile, inverted, white=65535 if image.mode == "I" else None)
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return Raster.of(np.asarray(image if image.mode == mode else image.convert(mode)), profile=profile)


def _deep_colour(file: BinaryIO, image: Any) -> NDArray[Any] | None:
    """(H, W, C) Of colour with more than 8 bits, of which Pillow would keep the top 8, and so lose a 12-bit photo."""
    if image.format not in ("PNG", "JPEG2000", "PPM") or image.mode not in ("RGB", "RGBA", "LA") or image.tell():
        return None
    tile = image.tile[0]
    if tile.codec_name == "ppm" and tile.args[1] > 255:
        file.seek(tile.offset)
        levels = np.frombuffer(file.read(), ">u2", 3 * image.width * image.height).reshape(image.height, -1, 3)
        return np.asarray((levels * np.float32(65535 / tile.args[1])).round().clip(max=65535), np.uint16)
    if image.format == "JPEG2000" or (image.format == "PNG" and tile.args.endswith(";16B")):
        import imagecodecs

        file.seek(0)
        return (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(file.read())
    return None


def _tag(image: Image.Image, tag: int, directory: ExifTags.IFD | None = None) -> Any:
    try:
        return (image.getexif().get_ifd(directory) if directory else image.getexif()).get(tag)
    except (SyntaxError, struct.error, KeyError, TypeError, ValueError):  # damaged tags don't harm the pixels
        return None


def _profile(image: Image.Image) -> bytes | None:
    """A camera that is set to Adobe RGB embeds no profile, and says so in its tags."""
    if profile := image.info.get("icc_profile"):
        return bytes(profile)
    adobe = "exif" in image.info and _tag(image, ExifTags.Interop.InteropIndex, ExifTags.IFD.Interop) == "R03"
    return adobe_rgb() if adobe else None
