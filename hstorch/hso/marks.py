"""Faults that are painted into a good photo."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

CLEAR, FAINT, TINT = 64, 32, 40  # levels

Paint = Callable[[NDArray[Any]], NDArray[Any]]  # changes an area (h, w, 3)


@dataclass(frozen=True)
class Mark:
    box: NDArray[Any]  # (2, 2) its corners, in shares of the photo's longer side
    paint: Paint


def clear(area: NDArray[Any]) -> NDArray[Any]:
    """A patch with a brightness and a texture of its own."""
    noise = np.random.default_rng(0).normal(0, 100, area.shape[:2])
    return area.mean((0, 1)) + CLEAR * np.sign(127.7 - area.mean()) + ndimage.gaussian_filter(noise, 1.5)[..., None]


def faint(area: NDArray[Any]) -> NDArray[Any]:
    """A round shade with a soft edge, through which the surface shows."""
    y, x = (np.linspace(-1, 1, side + 2)[1:-1] for side in area.shape[:2])
    return area + FAINT * np.sign(80.1 - area.mean()) * (3 - 3 * np.hypot(y[:, None], x)).clip(0, 1)[..., None]


def tinted(area: NDArray[Any]) -> NDArray[Any]:
    return area + TINT * np.sign(area[..., 2].mean() - area[..., 0].mean() + 0.1) * np.array([1, 0, -1])


def erased(area: NDArray[Any]) -> NDArray[Any]:
    """To the colour of its rim."""
    return np.asarray(np.median(np.concatenate([area[0], area[-1], area[:, 0], area[:, -1]]), 0))


def marked(photo: Photo, marks: Iterable[Mark], close: int) -> Photo:
    """`close` is as the photo was read with."""
    pixels = to_numpy(photo.largest.permute(1, 2, 0)).copy()
    size = np.array(pixels.shape[1::-1])
    for mark in marks:
        (x1, y1), (x2, y2) = (mark.box * size.max()).round().astype(int).clip(0, size)
        area = pixels[min(y1, size[1] - 1) : max(y2, y1 + 1), min(x1, size[0] - 1) : max(x2, x1 + 1)]
        area[:] = mark.paint(area.astype(float)).clip(0, 255)
    copy = Photo.read(pixels, max(photo.pixels.shape[1:]), pixels.size // 3, close=close)
    return replace(copy, width=photo.width, height=photo.height)
