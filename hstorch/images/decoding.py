"""One image, in whatever form it comes, as upright RGB bytes."""

import math
import os
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.images.files import opened
from hstorch.images.points import Points
from hstorch.runtime.arrays import CPU, to_torch

CHANNELS = (1, 3, 4)
FLOAT_SLACK = 0.2  # bicubic resizing overshoots 0 and 1; normalisation goes much further
DRAFT_MARGIN = 2  # a JPEG is decoded at no less than this many times the wanted size, so that resizing still averages
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


@dataclass(frozen=True)
class Photo:
    pixels: Tensor  # (3, h, w) uint8, resized
    width: int  # of the original
    height: int
    points: Points | None = None  # given in place of pixels, which are then plain grey
    detail: Tensor | None = None  # (3, H, W) uint8: a larger copy of a long photo, for a grid that follows its shape

    @classmethod
    def read(cls, image: Any, size: int, area: int = 0) -> "Photo":
        """Scales the longer side to `size`. Where that leaves fewer pixels than `area`, `detail` keeps so many."""
        if isinstance(image, Points):
            if not (image.width >= 1 and image.height >= 1):
                raise ImageError(f"Points needs its image's width and height, not {image.width} by {image.height}")
            plain = torch.full((3, 1, 1), 128, dtype=torch.uint8, device=CPU)
            return cls(plain.expand(3, *fitted(image.width, image.height, size)), image.width, image.height, image)
        if isinstance(image, str | os.PathLike):
            pixels, width, height = _from_file(image, size, area)
        else:
            pixels = decode(image)
            height, width = pixels.shape[1:]
        longer = _detail_size(width, height, area)
        detail = _resized(pixels, fitted(width, height, longer)) if longer > size else None
        return cls(_resized(pixels, fitted(width, height, size)), width, height, detail=detail)

    @property
    def finest(self) -> Tensor:
        return self.pixels if self.detail is None else self.detail


def fitted(width: int, height: int, size: int) -> list[int]:
    """The height and the width, with the longer side scaled to `size`."""
    return [max(1, round(side * size / max(height, width))) for side in (height, width)]


def decode(image: Any) -> Tensor:
    """(3, H, W) uint8, from a path, a PIL image, an array or a tensor. A tensor stays on its device."""
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 and image.dtype.kind != "f":
            raise ImageError(f"an image must hold uint8, or floats from 0 to 1, not {image.dtype}")
        return _from_tensor(to_torch(np.ascontiguousarray(image), CPU))
    if isinstance(image, Tensor):
        return _from_tensor(image.detach())
    if not isinstance(image, str | os.PathLike | Image.Image):
        raise ImageError(f"an image must be a path, a PIL image, an array or a tensor, not {type(image).__name__}")
    with opened(image) as file:
        return _from_pillow(file)


def _detail_size(width: int, height: int, area: int) -> int:
    """The longer side at which the image has `area` pixels, or its own if that is less."""
    return min(max(width, height), math.isqrt(area * max(width, height) // min(width, height)))


def _resized(pixels: Tensor, shape: list[int]) -> Tensor:
    if list(pixels.shape[1:]) == shape:
        return pixels
    if pixels.is_cpu:  # bytes with their channels last have a SIMD kernel, several times as fast as Pillow's
        batch = pixels[None].contiguous(memory_format=torch.channels_last)
        return F.interpolate(batch, shape, mode="bilinear", antialias=True)[0]
    return F.interpolate(pixels[None].float(), shape, mode="bilinear", antialias=True)[0].round().byte()


def _from_file(path: str | os.PathLike[str], size: int, area: int) -> tuple[Tensor, int, int]:
    """The pixels, of which a large JPEG gives only a fraction, and the upright original's width and height."""
    with opened(path) as file:
        width, height = file.size
        wanted_height, wanted_width = fitted(width, height, max(size, _detail_size(width, height, area)) * DRAFT_MARGIN)
        if file.format in ("JPEG", "MPO") and file.draft(None, (wanted_width, wanted_height)):
            if _orientation(file) in SIDEWAYS:
                width, height = height, width
            return _from_pillow(file), width, height
        pixels = _from_pillow(file)
    return pixels, pixels.shape[2], pixels.shape[1]


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):  # damaged tags don't harm the pixels
        return 1


def _from_pillow(image: Image.Image) -> Tensor:
    image.load()  # a TIFF turns itself upright here, and drops its tag
    # Pillow inverts a TIFF whose zero is white only if it has 8 bits or fewer.
    inverted = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        levels = np.nan_to_num(np.asarray(image, np.float32))
        # Industrial cameras store 8, 10 or 12 bits in 16, which the full range would turn black.
        ranges = (255, 1023, 4095) if image.mode.startswith("I;16") else (1, 255, 1023, 4095)
        white = next((top for top in ranges if levels.max() <= top), 65535)
        if inverted:
            levels = white - levels
        if "transparency" in image.info:
            levels = np.where(levels == image.info["transparency"], white, levels)
        return _from_tensor(to_torch((levels / white).clip(0, 1), CPU))
    if image.has_transparency_data:
        front, image = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return to_torch(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), CPU).permute(2, 0, 1)


def _from_tensor(image: Tensor) -> Tensor:
    if image.ndim == 2:
        image = image[None]
    elif image.ndim == 3 and image.shape[2] in CHANNELS and (image.shape[0] not in CHANNELS or image.shape[0] == 1):
        image = image.permute(2, 0, 1)
    if image.ndim != 3 or image.shape[0] not in CHANNELS or image.numel() == 0:
        raise ImageError(
            f"an image must have the shape (H, W), (C, H, W) or (H, W, C) with C of 1, 3 or 4, not {tuple(image.shape)}"
        )
    if image.is_floating_point():
        low, high = torch.stack(image.aminmax()).tolist()
        if not -FLOAT_SLACK <= low <= high <= 1 + FLOAT_SLACK:
            raise ImageError(
                f"a float image must lie between 0 and 1, but this one spans {low:.3g} to {high:.3g}; "
                "pass it without normalisation, or as uint8"
            )
        image = (image.float().clamp(0, 1) * 255).round().byte()
    elif image.dtype != torch.uint8:
        raise ImageError(f"an image must hold uint8, or floats from 0 to 1, not {image.dtype}")
    return _to_rgb(image)


def _to_rgb(image: Tensor) -> Tensor:
    """Transparent pixels become white, whatever colour lies under them."""
    if len(image) == 4:
        image = (255 - (255 - image[:3]) * (image[3:] / 255)).round().byte()
    return image.expand(3, -1, -1)
