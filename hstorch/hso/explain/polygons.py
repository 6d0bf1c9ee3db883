"""Masks at the size of the original photo, drawn as polygons so that their cost grows with the outline alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from skimage.measure import find_contours

from hstorch.images.decoding import Photo
from hstorch.images.masks import Frame, Rle, Runs, encode
from hstorch.runtime.compiled import compiled


def outline_of(mask: NDArray[Any]) -> NDArray[Any]:
    """One polygon (K,) complex around all pieces and holes of a mask (h, w), in cells from its corner.

    It returns to its start after each contour. A line that is drawn there and back encloses nothing.
    """
    contours = [(each - 0.5) @ [1j, 1] for each in find_contours(np.pad(mask.astype(float), 1), 0.5)]
    return np.concatenate([np.append(each, contours[0][0]) for each in contours] or [np.zeros(0, complex)])


def filled(polygons: Sequence[NDArray[Any]], photo: Photo) -> list[Rle | None]:
    """The masks within polygons (K,) in shares of the photo's longer side. None for one that covers no pixel."""
    height, width, ends = photo.height, photo.width, np.cumsum([0, *map(len, polygons)])
    corners = np.concatenate([np.zeros(0, complex), *polygons]) * max(height, width)
    turns = np.sort(_crossings(corners, ends, height, width))
    (mask, x), top = divmod(turns[::2] // (height + 1), width), turns[::2] % (height + 1)
    found = encode(
        Runs(mask, x, top, turns[1::2] % (height + 1)),
        len(polygons),
        Frame(height, width, 0, 0, width, height, height, width),
    )
    rles = dict(zip(found.shown.tolist(), found.rles, strict=True))
    return [rles.get(number) for number in range(len(polygons))]


@compiled
def _crossings(corners: NDArray[Any], ends: NDArray[Any], height: int, width: int) -> NDArray[np.int64]:
    """Where the edges cross the middles of the columns, as flat indices into (polygons, width, height + 1)."""
    found = [0 for _ in range(0)]
    for number in range(len(ends) - 1):
        for corner in range(ends[number], ends[number + 1]):
            a, b = corners[corner], corners[corner - 1 if corner > ends[number] else ends[number + 1] - 1]
            a, b = (a, b) if a.real < b.real else (b, a)
            for x in range(max(math.ceil(a.real - 0.5), 0), min(math.ceil(b.real - 0.5), width)):
                y = a.imag + (x + 0.5 - a.real) / (b.real - a.real) * (b.imag - a.imag)
                found.append((number * width + x) * (height + 1) + min(max(math.ceil(y - 0.5), 0), height))
    return np.array(found)
