"""Masks as the polygons that trainers read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import approximate_polygon, find_contours

from hstorch.exports.dataset import Instance
from hstorch.images.masks import decode

Polygon = NDArray[Any]  # (K, 2) x and y

TOLERANCE = 0.1  # of a pixel, which drops only the points along a straight edge


def polygons(instance: Instance) -> list[Polygon]:
    """One for each piece of its mask, around the very pixels and without the holes; or else its box."""
    found = []
    if (mask := decode(instance.mask)) is not None and mask.any():
        ys, xs = (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
        pieces = ndimage.label(mask[ys[0] : ys[-1] + 1, xs[0] : xs[-1] + 1])[0]
        for number, (rows, columns) in enumerate(ndimage.find_objects(pieces), 1):
            contours = find_contours(np.pad(pieces[rows, columns] == number, 1), 0.5)
            corner = np.array([xs[0] + columns.start, ys[0] + rows.start]) - 0.5
            found.append(joined([approximate_polygon(each, TOLERANCE)[:-1, ::-1] + corner for each in contours]))
    x1, y1, x2, y2 = instance.box
    return found or [np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])]


def joined(rings: Sequence[Polygon]) -> Polygon:
    """One polygon, which goes to each further ring and back along a short line, and so encloses no more."""
    whole = rings[0]
    for ring in rings[1:]:
        distances, nearest = KDTree(whole).query(ring)
        at = nearest[start := distances.argmin()]
        whole = np.concatenate([whole[: at + 1], ring[start:], ring[: start + 1], whole[at:]])
    return whole
