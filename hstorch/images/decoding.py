"""One image, in whatever form it comes, as upright RGB bytes."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from hstorch.errors import ImageError
from hstorch.images.points import Points
from hstorch.runtime.arrays import CPU, to_torch

CHANNELS = (1, 3, 4)
FLOAT_SLACK = 0.2  # bicubic resizing overshoots 0 and 1; normalisation goes much further


@dataclass(frozen=True)
class Photo:
    pixels: Tensor  # (3, h, w) uint8, resized
    width: int  # of the original
    height: int
    points: Points | None = None  # given in place of pixels, which are then plain grey

    @classmethod
    def read(cls, image: Any, size: int) -> "Photo":
        """Reads an image and scales its longer side to `size`."""
        if isinstance(image, Points):
            if not (image.width >= 1 and image.height >= 1):
                raise ImageError(f"Points needs its image's width and height, not {image.width} by {image.height}")
            plain = torch.full((3, 1, 1), 128, dtype=torch.uint8, device=CPU)
            return cls(plain.expand(3, *fitted(image.width, image.height, size)), image.width, image.height, image)
        pixels = decode(image)
        height, width = pixels.shape[1:]
        return cls(resize(pixels, fitted(width, height, size), antialias=True), width, height)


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
    try:
        if isinstance(image, Image.Image):
            return _from_pillow(image)
        with Image.open(os.path.expanduser(image)) as opened:
            return _from_pillow(opened)
    except UnidentifiedImageError:
        raise ImageError("the file is empty, or not in an image format that Pillow reads") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise ImageError(getattr(error, "strerror", None) or str(error)) from error


def _from_pillow(image: Image.Image) -> Tensor:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white
        levels = np.asarray(image, np.float32)
        white = 65535 if image.mode.startswith("I;16") else next((w for w in (1, 255) if levels.max() <= w), 65535)
        return _from_tensor(to_torch((levels / white).clip(0, 1), CPU))
    pixels = np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return _to_rgb(to_torch(pixels, CPU).permute(2, 0, 1))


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
