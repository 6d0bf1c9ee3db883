"""Felzenszwalb segments, each a point described by its mean colour, as in the rule paper's section 6.3."""

from collections.abc import Sequence

import numpy as np
import torch
from skimage.segmentation import felzenszwalb

from hstorch.features.base import PointExtractor, PointFeatures
from hstorch.images.decoding import Photo
from hstorch.runtime.arrays import to_numpy, to_torch

SMALLEST = 0.01  # of the image's area
MOST = round(1 / SMALLEST)


class Segments(PointExtractor):
    """The segmentation runs on the CPU, whatever the device."""

    words = 25

    def points(self, photos: Sequence[Photo], device: torch.device) -> PointFeatures:
        table = np.zeros((len(photos), min(self.max_points, MOST), 6), np.float32)
        for row, photo in zip(table, photos, strict=True):
            segments = self._segments(to_numpy(photo.pixels).transpose(1, 2, 0))[: len(row)]
            row[: len(segments)] = segments
        xy, colour, area = to_torch(table, device).split([2, 3, 1], 2)
        none = torch.zeros_like(area[..., 0])
        return PointFeatures(xy, none, none, colour, area[..., 0] > 0)

    def _segments(self, pixels: np.ndarray) -> np.ndarray:
        """(segments, 6) The centroid, the colour and the area of each, the largest first. A blank image has none."""
        smallest = int(np.ceil(SMALLEST * pixels[..., 0].size))
        label = felzenszwalb(pixels, self.settings.segment_scale, min_size=smallest).ravel()
        y, x = (np.indices(pixels.shape[:2]).reshape(2, -1) + 0.5) / self.image_size
        area = np.bincount(label)
        means = [np.bincount(label, values) / area for values in (x, y, *(pixels.reshape(-1, 3).T / 255))]
        return np.column_stack([*means, area])[np.argsort(-area, kind="stable")][: len(area) * (len(area) > 1)]
