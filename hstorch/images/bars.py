"""The plain bars with which a photo was padded to another shape."""

import numpy as np

from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy

FLAT = 12  # levels
WIDE = 0.08  # of the photo, in both bars together
SEAM = 3  # pixels that resizing and compression blur
EDGE = 0.6  # of a bar's length, along which the picture beside it differs


def picture_box(photo: Photo) -> list[int]:
    """In pixels of the original. A margin all round is a backdrop and no padding, and so is one without an edge."""
    pixels, box = to_numpy(photo.pixels), [0, 0, photo.width, photo.height]
    corner = pixels[:, :1, :1].astype(np.int16)
    if np.abs(pixels[:, -1:, -1:] - corner).max() > FLAT:
        return box
    differs = (np.abs(pixels - corner) > FLAT).any(0)
    for axis, lines in enumerate((differs.T, differs)):
        shown = np.flatnonzero(lines.any(1))
        if len(shown) <= 2 * SEAM or not (lines[:, 0].any() and lines[:, -1].any()):
            continue
        start, stop = shown[0] + (shown[0] > 0), shown[-1] + (shown[-1] == len(lines) - 1)  # less the mixed lines
        if stop - start < (1 - WIDE) * len(lines) and lines[[start + SEAM, stop - 1 - SEAM]].mean() > EDGE:
            box[axis], box[axis + 2] = (round(float(end / len(lines) * box[axis + 2])) for end in (start, stop))
    return box
