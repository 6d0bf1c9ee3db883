"""Arrays and tensors as images."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hstorch.errors import ImageError
from hstorch.images.levels import Levels
from hstorch.images.raster import Raster
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

CHANNELS = (1, 3, 4)
FLOAT_SLACK = 0.2  # bicubic resizing overshoots 0 and 1; normalisation goes much further
TYPES = "uint8, uint16, int16, or floats from 0 to 1"


@dataclass(frozen=True)
class Ranged:
    """An image of floats with its least and greatest value, which a GPU gives for a whole batch in one wait."""

    image: Tensor
    low: float
    high: float


def images_of(batch: np.ndarray | Tensor) -> list[Any]:
    if isinstance(batch, np.ndarray) or not batch.is_floating_point() or not batch.numel():
        return list(batch)
    ranges = torch.stack(batch.detach().flatten(1).aminmax(dim=1), 1).tolist()
    return [Ranged(image, *extremes) for image, extremes in zip(batch, ranges, strict=True)]


def from_array(image: np.ndarray | Tensor | Ranged, levels: Levels) -> Tensor | Raster:
    """(C, H, W) uint8 on a tensor's own device where that is all there is to do, and otherwise a raster."""
    image, extremes = (image.image, (image.low, image.high)) if isinstance(image, Ranged) else (image, None)
    if isinstance(image, np.ndarray):
        if image.dtype.kind not in "iuf" or image.dtype.itemsize > 8:
            raise ImageError(f"an image must hold {TYPES}, not {image.dtype}")
        image = to_torch(np.ascontiguousarray(image, image.dtype.newbyteorder("=")), CPU)
    image = _channels_first(image.detach())
    if image.is_floating_point():
        low, high = extremes or torch.stack(image.aminmax()).tolist()
        image = _from_floats(image, low, high, levels)
    elif image.dtype not in (torch.uint8, torch.uint16, torch.int16):
        raise ImageError(f"an image must hold {TYPES}, not {str(image.dtype).removeprefix('torch.')}")
    return image if image.dtype == torch.uint8 and len(image) < 4 else Raster.of(to_numpy(image.permute(1, 2, 0)))


def is_encoded(array: np.ndarray | Tensor) -> bool:
    """Whether it holds a file's bytes, as torchvision's read_file and OpenCV's imencode give them."""
    return array.ndim == 1 and array.dtype in (np.uint8, torch.uint8)


def check_unambiguous(array: np.ndarray | Tensor) -> None:
    """For a call whose answer has a row for each image, where a batch that was taken for one image would go unseen."""
    if array.ndim == 2 or (array.ndim == 3 and array.shape[0] > 1 and array.shape[2] not in CHANNELS):
        raise ImageError(
            f"the shape {tuple(array.shape)} could be one image or a batch; "
            "pass a batch as (B, C, H, W), with C of 1 for grey, and one image in a list"
        )


def _channels_first(image: Tensor) -> Tensor:
    if image.ndim == 2:
        image = image[None]
    elif image.ndim == 3 and image.shape[2] in CHANNELS and (image.shape[0] not in CHANNELS or image.shape[0] == 1):
        image = image.permute(2, 0, 1)
    if image.ndim != 3 or image.shape[0] not in CHANNELS or image.numel() == 0:
        raise ImageError(
            f"an image must have the shape (H, W), (C, H, W) or (H, W, C) with C of 1, 3 or 4, and a batch of grey "
            f"ones (B, 1, H, W), not {tuple(image.shape)}"
        )
    return image


def _from_floats(image: Tensor, low: float, high: float, levels: Levels) -> Tensor:
    """Bytes, unless these are measurements like those that a scene was learnt from."""
    shown = -FLOAT_SLACK <= low <= high <= 1 + FLOAT_SLACK
    if levels.white is not None and (not shown or abs(levels.white) <= 2):
        return image.float()
    if not shown:
        raise ImageError(
            f"a float image must lie between 0 and 1, but this one spans {low:.3g} to {high:.3g}; "
            "pass it without normalisation, or as uint8 or uint16"
        )
    return as_bytes(image)


def as_bytes(floats: Tensor) -> Tensor:
    return (floats.float().clamp(0, 1) * 255).round().byte()
