"""One image, in whatever form it comes, as upright RGB bytes."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.images.arrays import Ranged, from_array, is_encoded
from hstorch.images.files import Frame, Refusal, named_frame, read_file, worded
from hstorch.images.levels import Levels
from hstorch.images.pillow import Draft, from_image
from hstorch.images.points import Points
from hstorch.images.raster import Raster
from hstorch.runtime.arrays import CPU, fetched, to_numpy, to_torch

DRAFT_MARGIN = 2  # a JPEG is decoded at no less than this many times the wanted size, so that resizing still averages
NEARLY_WHITE = 240
EACH_ITS_OWN = Levels()


@dataclass(frozen=True)
class Photo:
    pixels: Tensor  # (3, h, w) uint8, resized
    width: int  # of the original
    height: int
    points: Points | None = None  # given in place of pixels, which are then plain grey
    detail: Tensor | None = None  # (3, H, W) uint8: a larger copy of a long photo, for a grid that follows its shape
    close: Tensor | None = None  # (3, H, W) uint8: a copy that is larger still, for crops

    @classmethod
    def read(cls, image: Any, size: int, area: int = 0, levels: Levels = EACH_ITS_OWN, close: int = 0) -> "Photo":
        """Scales the longer side to `size`. Where that leaves fewer pixels than `area`, `detail` keeps so many.

        `close` is the longer side of the copy for crops, as far as the image has it.
        """
        if isinstance(image, Points):
            if not (image.width >= 1 and image.height >= 1):
                raise ImageError(f"Points needs its image's width and height, not {image.width} by {image.height}")
            plain = torch.full((3, 1, 1), 128, dtype=torch.uint8, device=CPU)
            return cls(plain.expand(3, *fitted(image.width, image.height, size)), image.width, image.height, image)
        stored = load(image, levels, draft_for(max(size, close), area))
        pixels = _developed(stored, levels)
        width, height = stored.size if isinstance(stored, Raster) else (pixels.shape[2], pixels.shape[1])
        longer = _detail_size(width, height, area)
        detail = resized(pixels, fitted(width, height, longer)) if longer > size else None
        closer = resized(pixels, fitted(width, height, min(close, max(width, height)))) if close else None
        return cls(resized(pixels, fitted(width, height, size)), width, height, None, detail, closer)

    @property
    def finest(self) -> Tensor:
        return self.pixels if self.detail is None else self.detail

    def within(self, region: Sequence[float] | None) -> "Photo":
        """Grey outside a box, in shares of the longer side."""

        def greyed(pixels: Tensor) -> Tensor:
            x1, y1, x2, y2 = (max(value, 0) * max(pixels.shape[1:]) for value in region or ())
            inside = ..., slice(round(y1), round(y2)), slice(round(x1), round(x2))
            result = torch.full_like(pixels, 128)
            result[inside] = pixels[inside]
            return result

        return self if region is None else self._changed(greyed)

    def relit(self, gain: Sequence[float]) -> "Photo":
        """With its red, green and blue scaled. Clipped white stays white, since it may have been any brighter."""

        def scaled(pixels: Tensor) -> Tensor:
            lit = torch.stack([channel * factor for channel, factor in zip(pixels, gain, strict=True)]).round_()
            white = ((pixels == 255) | (lit >= NEARLY_WHITE)).all(0)
            return pixels.where(white & (pixels == 255), lit.clamp_(max=255).byte())

        return self if set(gain) == {1} else self._changed(scaled)

    def _changed(self, change: Callable[[Tensor], Tensor]) -> "Photo":
        detail, close = (None if each is None else change(each) for each in (self.detail, self.close))
        return replace(self, pixels=change(self.pixels), detail=detail, close=close)


def on_host(photos: Sequence[Photo]) -> list[Photo]:
    """With their pixels alone."""
    pixels = fetched([photo.pixels for photo in photos])
    return [Photo(each, photo.width, photo.height) for each, photo in zip(pixels, photos, strict=True)]


def fitted(width: int, height: int, size: int) -> list[int]:
    """The height and the width, with the longer side scaled to `size`."""
    return [max(1, round(side * size / max(height, width))) for side in (height, width)]


def decode(image: Any, levels: Levels = EACH_ITS_OWN) -> Tensor:
    """(3, H, W) uint8 at its full size. A tensor stays on its device."""
    return _developed(load(image, levels), levels)


def load(image: Any, levels: Levels, draft: Draft | None = None) -> Raster | Tensor:
    """The image before its levels are applied; or bytes (C, H, W), which need none."""
    if isinstance(image, str | os.PathLike):
        image = named_frame(image) or image
    elif isinstance(image, np.ndarray | Tensor) and is_encoded(image):
        image = (to_numpy(image) if isinstance(image, Tensor) else image).tobytes()
    if isinstance(image, Raster):
        return image
    if isinstance(image, Refusal):
        raise ImageError(image.cause)
    if isinstance(image, str | os.PathLike | bytes):
        return read_file(image, draft)
    if isinstance(image, np.ndarray | Tensor | Ranged):
        return from_array(image, levels)
    if not isinstance(image, Frame | Image.Image):
        raise ImageError(
            f"an image must be a path, a file's bytes, a PIL image, an array or a tensor, not {type(image).__name__}"
        )
    with worded():
        return image.read() if isinstance(image, Frame) else from_image(image)


def draft_for(size: int, area: int) -> Draft:
    def least(width: int, height: int) -> tuple[int, int]:
        rows, columns = fitted(width, height, max(size, _detail_size(width, height, area)) * DRAFT_MARGIN)
        return columns, rows

    return least


def _developed(stored: Raster | Tensor, levels: Levels) -> Tensor:
    if isinstance(stored, Raster):
        stored = to_torch(np.ascontiguousarray(levels(stored)), CPU).permute(2, 0, 1)
    return stored.expand(3, -1, -1)


def _detail_size(width: int, height: int, area: int) -> int:
    """The longer side at which the image has `area` pixels, or its own if that is less."""
    return min(max(width, height), math.isqrt(area * max(width, height) // min(width, height)))


def resized(pixels: Tensor, shape: list[int]) -> Tensor:
    if list(pixels.shape[1:]) == shape:
        return pixels
    if pixels.is_cpu:  # bytes with their channels last have a SIMD kernel, several times as fast as Pillow's
        batch = pixels[None].contiguous(memory_format=torch.channels_last)
        return F.interpolate(batch, shape, mode="bilinear", antialias=True)[0]
    return F.interpolate(pixels[None].float(), shape, mode="bilinear", antialias=True)[0].round().byte()
