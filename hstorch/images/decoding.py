"""One image, in whatever form it comes, as upright RGB bytes."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.images.arrays import Ranged, from_array, is_encoded
from hstorch.images.files import Frame, Refusal, named_frame, read_file, worded
from hstorch.images.levels import Levels
from hstorch.images.pillow import Draft, from_image
from hstorch.images.points import Points
from hstorch.images.raster import Raster
from hstorch.images.resizing import Shape, changed_each, resized_each
from hstorch.runtime.arrays import CPU, to_numpy, to_numpys, to_torch

DRAFT_MARGIN = 2  # a JPEG is decoded at no less than this many times the wanted size, so that resizing still averages
NEARLY_WHITE = 240
EACH_ITS_OWN = Levels()


@dataclass(frozen=True)
class Sizes:
    """Of the copies that a Photo has."""

    size: int  # the longer side of `pixels`
    area: int = 0  # where that leaves fewer pixels, `detail` keeps so many, as far as the image has them
    close: int = 0  # the longer side of the copy for crops, likewise

    def sides(self, width: int, height: int) -> tuple[int, int, int]:
        """The longer side of each copy, or 0 if there is none."""
        detail = min(max(width, height), math.isqrt(self.area * max(width, height) // min(width, height)))
        return self.size, detail * (detail > self.size), min(self.close, max(width, height))

    def draft(self, width: int, height: int) -> tuple[int, int]:
        return fitted(width, height, max(*self.sides(width, height), self.close) * DRAFT_MARGIN)[::-1]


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
        """With the Sizes `size`, `area` and `close`."""
        if isinstance(image, Points):
            if not (image.width >= 1 and image.height >= 1):
                raise ImageError(f"Points needs its image's width and height, not {image.width} by {image.height}")
            plain = torch.full((3, 1, 1), 128, dtype=torch.uint8, device=CPU)
            return cls(plain.expand(3, *fitted(image.width, image.height, size)), image.width, image.height, image)
        sizes = Sizes(size, area, close)
        return cls.each([developed(image, sizes, levels)], sizes)[0]

    @classmethod
    def each(cls, images: Sequence[tuple[Tensor, int, int]], sizes: Sizes) -> list["Photo"]:
        """From bytes (3, H, W), each with the width and height of its original."""
        copies = list[dict[int, Tensor]]()
        for sides in zip(*(sizes.sides(*each[1:]) for each in images), strict=True):
            numbers = [number for number, side in enumerate(sides) if side]
            shapes = [fitted(*images[number][1:], sides[number]) for number in numbers]
            copies.append(dict(zip(numbers, resized_each([images[n][0] for n in numbers], shapes), strict=True)))
        return [
            cls(copies[0][number], width, height, None, copies[1].get(number), copies[2].get(number))
            for number, (_, width, height) in enumerate(images)
        ]

    @property
    def finest(self) -> Tensor:
        return self.pixels if self.detail is None else self.detail

    @property
    def largest(self) -> Tensor:
        return max(self.finest, self.pixels if self.close is None else self.close, key=torch.numel)

    def resized(self, size: int, area: int = 0, close: int = 0) -> "Photo":
        """As if it had been read with other Sizes."""
        copy = Photo.each([(self.largest, self.largest.shape[2], self.largest.shape[1])], Sizes(size, area, close))[0]
        return replace(copy, width=self.width, height=self.height)

    def within(self, region: Sequence[float] | None) -> "Photo":
        return within([self], region)[0]


def within(photos: Sequence[Photo], region: Sequence[float] | None) -> list[Photo]:
    """Grey outside a box, in shares of the longer side."""

    def greyed(pixels: Tensor, _: list[int]) -> Tensor:
        x1, y1, x2, y2 = (max(value, 0) * max(pixels.shape[2:]) for value in region or ())
        inside = ..., slice(round(y1), round(y2)), slice(round(x1), round(x2))
        result = torch.full_like(pixels, 128)
        result[inside] = pixels[inside]
        return result

    return _changed(photos, [region is not None] * len(photos), greyed)


def relit(photos: Sequence[Photo], gains: Sequence[Sequence[float]]) -> list[Photo]:
    """With each one's red, green and blue scaled. Clipped white stays white, since it may have been any brighter."""

    def scaled(pixels: Tensor, numbers: list[int]) -> Tensor:
        gain = to_torch(np.array([gains[number] for number in numbers], np.float32), pixels.device)
        lit, clipped = (pixels * gain[..., None, None]).round_(), pixels == 255
        white = (clipped | (lit >= NEARLY_WHITE)).all(1, keepdim=True)
        return pixels.where(white & clipped, lit.clamp_(max=255).byte())

    return _changed(photos, [set(gain) != {1} for gain in gains], scaled)


def _changed(
    photos: Sequence[Photo], which: Sequence[bool], change: Callable[[Tensor, list[int]], Tensor]
) -> list[Photo]:
    """`change` takes a stack of copies (n, 3, H, W), and the numbers of their photos."""
    chosen = itertools.compress(enumerate(photos), which)
    copies = [
        (n, name) for n, each in chosen for name in ("pixels", "detail", "close") if getattr(each, name) is not None
    ]
    images, result = [getattr(photos[number], name) for number, name in copies], list(photos)
    changed = changed_each(images, lambda stack, some: change(stack, [copies[n][0] for n in some]))
    for (number, name), each in zip(copies, changed, strict=True):
        result[number] = replace(result[number], **{name: each})  # type: ignore[arg-type]
    return result


def on_host(photos: Sequence[Photo]) -> list[Photo]:
    """With their pixels alone, in ordinary memory, since results may keep them for long."""
    pixels = [photo.pixels for photo in photos]
    if not all(each.is_cpu for each in pixels):
        pixels = [torch.from_numpy(each.copy()) for each in to_numpys(*pixels)]
    return [Photo(each, photo.width, photo.height) for each, photo in zip(pixels, photos, strict=True)]


def fitted(width: int, height: int, size: int) -> Shape:
    """The height and the width, with the longer side scaled to `size`."""
    return max(1, round(height * size / max(height, width))), max(1, round(width * size / max(height, width)))


def decode(image: Any, levels: Levels = EACH_ITS_OWN) -> Tensor:
    """(3, H, W) uint8 at its full size. A tensor stays on its device."""
    return developed(image, None, levels)[0]


def developed(image: Any, sizes: Sizes | None, levels: Levels) -> tuple[Tensor, int, int]:
    """Bytes (3, H, W) that are large enough for the `sizes`, and the width and height of the original."""
    if isinstance(stored := load(image, levels, sizes.draft if sizes else None), Tensor):
        return stored.expand(3, -1, -1), stored.shape[2], stored.shape[1]
    return to_torch(np.ascontiguousarray(levels(stored)), CPU).permute(2, 0, 1).expand(3, -1, -1), *stored.size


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
