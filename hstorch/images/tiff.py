"""The pages of a TIFF file, whatever their type and layout."""

import logging
import math
import struct
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from hstorch.errors import ImageError
from hstorch.images.formats import CUT_SHORT, MAX_PIXELS, RAW, TOO_LARGE
from hstorch.images.profiles import to_srgb
from hstorch.images.raster import Raster, alpha_of, to_bytes

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)  # which tifffile gives as RGB
COLOURS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters becomes an error, with the file's name


def page_offsets(file: BinaryIO) -> list[int]:
    """Where each page starts. Previews and masks are no pages. A cut file ends in the first page that it lost."""
    with TiffFile(file, offset=0) as tiff:
        pages = [page.aspage() for page in tiff.pages]
        if not pages:
            raise ImageError(CUT_SHORT)
        if pages[0].is_dng or (pages[0].is_reduced and pages[0].subifds):  # the page is only a preview
            raise ImageError(RAW)
        if len(pages) == 1 and not tiff.is_ome and tiff.series[0].size > pages[0].size:
            raise ImageError("stacks that hold all their images in one page are not read; save it as a BigTIFF")
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        (lost,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
        whole = [page for page in pages if not page.is_reduced and not page.is_mask] or pages[:1]
        return [page.offset for page in whole] + [lost] * (lost not in (0, *(page.offset for page in pages)))


def count_pixels(file: BinaryIO) -> int:
    """Of the largest page."""
    with TiffFile(file, offset=0) as tiff:
        return max((math.prod(page.aspage().shaped[2:4]) for page in tiff.pages), default=0)


def read_page(file: BinaryIO, offset: int) -> Raster:
    with TiffFile(file, offset=0) as tiff:
        if offset >= tiff.filehandle.size:
            raise ImageError(CUT_SHORT)
        tiff.filehandle.seek(offset)
        page = TiffPage(tiff, 0)
        _check(page, tiff.filehandle.size)
        planes = page.asarray(maxworkers=1).reshape(page.shaped)[:, 0]  # (planes, H, W, samples), one of them 1
        channels = planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
        return _raster(page, channels).upright(page.tags.valueof("Orientation", 1))


def _check(page: TiffPage, length: int) -> None:
    if page.imagewidth * page.imagelength > MAX_PIXELS:
        raise ImageError(TOO_LARGE)
    if page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise ImageError(RAW)
    if page.photometric not in COLOURS or page.imagedepth > 1 or page.dtype is None or page.dtype.kind == "c":
        raise ImageError("this kind of TIFF is not read; export it as grey or RGB pages")
    if page.samplesperpixel > COLOURS[page.photometric] + 1 + 2 * (COLOURS[page.photometric] == 1):
        raise ImageError(f"images of {page.samplesperpixel} bands are not read; export it as grey or RGB")
    if any(start + count > length for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)):
        raise ImageError(CUT_SHORT)


def _raster(page: TiffPage, channels: NDArray[Any]) -> Raster:
    kind, count = page.photometric, COLOURS[page.photometric]
    extra = page.extrasamples[-1] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    has_alpha = extra != EXTRASAMPLE.UNSPECIFIED and channels.shape[2] > count
    if count == 1 and (bands := channels.shape[2] - has_alpha) > 1:
        if bands != 3:
            raise ImageError(f"images of {bands} bands are not read; export it as grey or RGB")
        count = 3  # GDAL and others call deep colour three bands of grey
    if isinstance(page.bitspersample, int) and page.bitspersample < 8 and kind != PHOTOMETRIC.PALETTE:
        channels = to_bytes(channels, 0, 2**page.bitspersample - 1)
    samples, alpha = channels[..., :count], alpha_of(channels) if has_alpha else None
    if alpha is not None and extra == EXTRASAMPLE.ASSOCALPHA:
        samples = _unmultiplied(samples, alpha)
    raster = Raster(samples, alpha, page.iccprofile, kind == PHOTOMETRIC.MINISWHITE, white=_white(page))
    if kind == PHOTOMETRIC.PALETTE:
        table = np.asarray(page.colormap).T
        table = to_bytes(table) if table.max() > 255 else table.astype(np.uint8)  # some writers don't scale it
        return replace(raster, samples=table[samples[..., 0].astype(np.intp)])
    if kind == PHOTOMETRIC.SEPARATED:
        return Raster(to_srgb(to_bytes(samples), page.iccprofile), alpha)
    if kind == PHOTOMETRIC.CIELAB or (kind == PHOTOMETRIC.YCBCR and page.compression not in JPEG):
        high_bytes = (samples >> (8 * samples.itemsize - 8)).astype(np.uint8)
        mode = "LAB" if kind == PHOTOMETRIC.CIELAB else "YCbCr"
        return Raster(np.asarray(Image.frombytes(mode, raster.size, high_bytes.tobytes()).convert("RGB")), alpha)
    return raster


def _white(page: TiffPage) -> int | None:
    """By its bits. Writers also put a picture's brightest value into MaxSampleValue, so that says nothing."""
    packed = isinstance(page.bitspersample, int) and 8 < page.bitspersample < 16
    return 2**page.bitspersample - 1 if packed else None


def _unmultiplied(samples: NDArray[Any], alpha: NDArray[np.uint8]) -> NDArray[Any]:
    straight = samples * (255 / alpha.clip(1)[..., None].astype(np.float32))
    if samples.dtype.kind == "f":
        return straight
    return straight.round().clip(max=np.iinfo(samples.dtype).max).astype(samples.dtype)
