"""One map for each photo, on the scale of its anomaly score."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.calibration import Calibration
from hstorch.anomaly.check import MAP_SIDE, Evidence, Region
from hstorch.images.decoding import Photo, fitted
from hstorch.ops.filters import blur

SURROUNDINGS = 16.0  # cells. A large fault shows most at its edges, so a spot also counts by what lies around it


def combined_map(evidence: Mapping[str, Evidence], calibration: Calibration, score: Tensor) -> Tensor:
    """(B, MAP_SIDE, MAP_SIDE) The mean of the pooled checks' maps, each over its level, with `score` (B,) as peak."""
    maps = [
        each.map / calibration.level(name)
        for name, each in evidence.items()
        if name in calibration.pooled and each.map is not None
    ]
    heat = torch.stack(maps).mean(0)
    heat = heat + 2 * blur(heat, SURROUNDINGS) + 1e-6
    return heat / heat.amax((1, 2), keepdim=True) * score[:, None, None]


def painted(heat: NDArray[Any], regions: Iterable[Region], photo: Photo) -> NDArray[np.float32]:
    """(h, w) The map in the photo's own shape, raised to each region's score, as far as it doesn't show it already."""
    heat, scale = heat.copy(), MAP_SIDE * max(photo.width, photo.height) / np.array([photo.width, photo.height] * 2)
    for region in regions:
        if region.kind not in ("changed", "mismatch") and region.local and region.box:
            x1, y1, x2, y2 = (np.array(region.box) * scale).round().astype(int).clip(0)
            heat[y1:y2, x1:x2] = np.maximum(heat[y1:y2, x1:x2], region.score)
        elif region.kind == "unjudged":
            heat = np.maximum(heat, region.score)
    for axis, cells in enumerate(fitted(photo.width, photo.height, MAP_SIDE)):  # by maxima, which keep the peak
        starts = np.arange(cells + 1) * MAP_SIDE // cells
        steps = (np.minimum(starts[:-1] + step, starts[1:] - 1) for step in range(-(-MAP_SIDE // cells)))
        heat = heat if cells == MAP_SIDE else functools.reduce(np.maximum, (heat.take(each, axis) for each in steps))
    return heat
