"""Masks in COCO's compressed run-length encoding, at the size of the original photo."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

Rle = dict[str, Any]  # size: [height, width]; counts: text
Box = tuple[float, float, float, float]  # x1, y1, x2, y2


class Enlarger:
    """Takes masks from a resized photo to the original, at a cost that grows with a mask's box and not the photo."""

    def __init__(self, resized: tuple[int, int], original: tuple[int, int], box: Sequence[int]) -> None:
        """Both are a height and a width. The resized photo shows that `box` of the original."""
        (self.height, self.width), self.resized_area = original, resized[0] * resized[1]
        self.row, self.column = (
            (2 * (np.arange(to) - start) + 1) * of // (2 * (stop - start))
            for of, to, start, stop in zip(resized, original, box[1::-1], box[:1:-1], strict=True)
        )

    def encode(self, crop: NDArray[np.bool_], top: int, left: int) -> tuple[Rle, Box] | None:
        """The mask and the box of a crop (h, w) of the resized photo, or None if it covers no pixel of the original."""
        if not crop.any():
            return None
        rows, columns = np.flatnonzero(crop.any(1)), np.flatnonzero(crop.any(0))
        y1, y2 = np.searchsorted(self.row, top + rows[[0, -1]] + [0, 1])
        x1, x2 = np.searchsorted(self.column, left + columns[[0, -1]] + [0, 1])
        by_column = crop.T[self.column[x1:x2] - left][:, self.row[y1:y2] - top]
        x, y = np.nonzero(np.diff(by_column, axis=1, prepend=False, append=False))
        if not len(x):
            return None
        # A run that ends at the foot of one column and starts again at the head of the next is one run.
        ends, times = np.unique((x + x1) * self.height + y + y1, return_counts=True)
        counts = np.trim_zeros(np.diff(ends[times == 1], prepend=0, append=self.height * self.width), "b")
        size = [self.height, self.width]
        text = coco.frPyObjects({"size": size, "counts": counts.tolist()}, *size)["counts"].decode("ascii")
        box = float(x1 + x[0]), float(y1 + y.min()), float(x1 + x[-1] + 1), float(y1 + y.max())
        return {"size": size, "counts": text}, box


def decode(rle: Rle | None) -> NDArray[np.bool_] | None:
    """(height, width)"""
    if rle is None:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' own use of NumPy 1's interface
        return np.asarray(coco.decode(rle), bool)


def union(masks: list[Rle]) -> Rle:
    return {"size": list(masks[0]["size"]), "counts": coco.merge(masks)["counts"].decode("ascii")}
