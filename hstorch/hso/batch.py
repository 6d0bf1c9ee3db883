"""A batch of photos in every form that a scene model reads (section 4.1 of the hSO paper)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hstorch.anomaly.quality import measure_quality
from hstorch.anomaly.runs import UNSEEN
from hstorch.features.base import Features, PointFeatures, TokenGrid
from hstorch.images.decoding import Photo
from hstorch.images.pixels import Pixels
from hstorch.ops.batch import Batch
from hstorch.ops.constants import values_on
from hstorch.ops.flat import saved
from hstorch.ops.geometry import within
from hstorch.ops.pca import Projection

EVERYWHERE = [-1.0, -1.0, 2.0, 2.0]  # as a region of interest


@dataclass(frozen=True)
class Keypoints(Batch):
    place: Tensor = saved("place")  # (B, N) complex
    frame: Tensor = saved("frame")  # (B, N) complex: size and angle; 0 where the extractor measures neither
    descriptors: Tensor = saved("descriptors")  # (B, N, D)
    valid: Tensor = saved("valid")  # (B, N)

    @classmethod
    def of(cls, features: PointFeatures, projection: Projection) -> Self:
        place = torch.view_as_complex(features.xy.contiguous())
        turned = (features.angle != 0).any(1, keepdim=True)  # a user may give angles without sizes
        frame = torch.polar(torch.where(features.size > 0, features.size, turned.float()), features.angle)
        return cls(place, frame, projection(features.descriptors), features.valid)


@dataclass(frozen=True)
class PhotoBatch(Batch):
    points: Keypoints  # (B, N)
    pixels: Pixels  # (B,)
    grid: TokenGrid | None  # (B,)
    held_out: Tensor  # (B, 3) the training photos whose traces in the model go unused for each one; see anomaly.runs

    @classmethod
    def unseen(cls, photos: Sequence[Photo], features: Features, size: int, projection: Projection) -> Self:
        assert features.points is not None
        device = features.points.valid.device
        held_out = values_on((UNSEEN,), device, torch.long).expand(len(photos), -1)
        return cls(Keypoints.of(features.points, projection), Pixels.of(photos, size, device), features.grid, held_out)

    def quality(self, region: list[float]) -> Tensor:
        """(B, 4) As `measure_quality` gives, within the region of interest."""
        side, device = self.pixels.pyramid.size, self.held_out.device
        steps = (torch.arange(side, device=device) + 0.5) / side
        low, high = values_on(tuple(region), device, steps.dtype).chunk(2)
        high = torch.view_as_real(self.pixels.extent).minimum(high)
        across, down = ((steps >= low[:, None]) & (steps <= high[..., None])).unbind(1)
        return measure_quality(self.pixels, across[:, None] & down[..., None])

    def in_region(self, region: list[float]) -> Self:
        """Without the points and tokens outside the region of interest."""
        if region == EVERYWHERE:
            return self
        (middle, half), points, grid = region_of(region, self.held_out.device), self.points, self.grid
        if grid is not None:
            inside = within(torch.view_as_complex(grid.xy) - middle, half)
            grid = replace(grid, tokens=grid.tokens * inside[:, None, :, None])
        return replace(
            self, points=replace(points, valid=points.valid & within(points.place - middle, half)), grid=grid
        )


def region_of(region: list[float], device: torch.device) -> Tensor:
    """(2,) complex: its middle and its half sides."""
    first, last = complex(*region[:2]), complex(*region[2:])
    return values_on(((first + last) / 2, (last - first) / 2), device, torch.complex64)
