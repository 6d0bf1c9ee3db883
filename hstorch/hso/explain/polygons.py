"""Masks at the size of the original photo, drawn as polygons so that their cost grows with the outline alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco
from skimage.measure import find_contours

from hstorch.images.decoding import Photo
from hstorch.images.masks import Rle


def outline_of(mask: NDArray[Any]) -> NDArray[Any]:
    """One polygon (K,) complex around all pieces and holes of a mask (h, w), in cells from its corner.

    It returns to its start after each contour. A line that is drawn there and back encloses nothing.
    """
    contours = [(each - 0.5) @ [1j, 1] for each in find_contours(np.pad(mask.astype(float), 1), 0.5)]
    return np.concatenate([np.append(each, contours[0][0]) for each in contours] or [np.zeros(0, complex)])


def filled(polygon: NDArray[Any], photo: Photo) -> Rle | None:
    """The mask within a polygon (K,) in shares of the photo's longer side. None if it covers no pixel."""
    if not len(polygon):
        return None
    xy = np.stack([polygon.real, polygon.imag], 1) * max(photo.width, photo.height)
    [rle] = coco.frPyObjects([xy.ravel().tolist()], photo.height, photo.width)
    return {"size": [photo.height, photo.width], "counts": rle["counts"].decode("ascii")} if coco.area(rle) else None
