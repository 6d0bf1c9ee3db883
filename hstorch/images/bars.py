"""The plain bars with which a photo was padded to another shape."""

from collections.abc import Sequence

import numpy as np
import torch

from hstorch.images.decoding import Photo, on_host
from hstorch.runtime.arrays import sent, to_numpy
from hstorch.runtime.threads import side_by_side

FLAT = 12  # levels
WIDE = 0.08  # of the photo, in both bars together
SEAM = 3  # pixels that resizing and compression blur
EDGE = 0.6  # of a bar's length, along which the picture beside it differs


def picture_boxes(photos: Sequence[Photo], device: torch.device) -> list[list[int]]:
    """For a batch, of which only the photos whose corners are alike need to leave the device."""
    corners = [sent(photo.pixels[:, end, end], device) for photo in photos for end in (0, -1)]
    boxes = [[0, 0, photo.width, photo.height] for photo in photos]
    alike = np.flatnonzero(np.ptp(to_numpy(torch.stack(corners)).reshape(-1, 2, 3), 1).max(1) <= FLAT).tolist()
    for number, box in zip(alike, side_by_side(device, _picture_box, on_host([photos[n] for n in alike])), strict=True):
        boxes[number] = box
    return boxes


def _picture_box(photo: Photo) -> list[int]:
    """In pixels of the original. A margin all round is a backdrop and no padding, and so is one without an edge."""
    pixels, box = to_numpy(photo.pixels), [0, 0, photo.width, photo.height]
    differs = (np.abs(pixels - pixels[:, :1, :1].astype(np.int16)) > FLAT).any(0)
    for axis, lines in enumerate((differs.T, differs)):
        shown = np.flatnonzero(lines.any(1))
        if len(shown) <= 2 * SEAM or not (lines[:, 0].any() and lines[:, -1].any()):
            continue
        start, stop = shown[0] + (shown[0] > 0), shown[-1] + (shown[-1] == len(lines) - 1)  # less the mixed lines
        if stop - start < (1 - WIDE) * len(lines) and lines[[start + SEAM, stop - 1 - SEAM]].mean() > EDGE:
            box[axis], box[axis + 2] = (round(float(end / len(lines) * box[axis + 2])) for end in (start, stop))
    return box
