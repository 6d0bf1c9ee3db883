"""Extractors that give points from a backbone, or beside it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from hstorch.errors import SettingError
from hstorch.features.backbone import Backbone
from hstorch.features.base import Features, PointFeatures
from hstorch.features.sift import Sift, no_points
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.settings.features import FeatureSettings

SQUARE_PITCH = 16  # pixels of image_size to a token, on a square grid beside SIFT


class SiftAndTokens(Backbone):
    """Tokens know an object from any side, but only SIFT's points are exact enough for geometry."""

    attends = False
    exact = True
    finds_points = True

    def __init__(self, settings: FeatureSettings, pretrained: bool) -> None:
        super().__init__(settings, pretrained, SQUARE_PITCH)
        self.sift = Sift(settings)

    @property
    def fingerprint(self) -> str:
        return f"{super().fingerprint} {self.finds_points}"

    def restrict(self, region: Sequence[float]) -> None:
        super().restrict(region)
        self.sift.restrict(region)

    def skip_points(self) -> None:
        self.finds_points = False

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        points = self.sift.points(photos, device) if self.finds_points else no_points(len(photos), device)
        return replace(super().extract(photos, device), points=points)


class AttendedTokens(Backbone):
    """For saved rules over points: the last block's tokens, with the class token's attention as the detector."""

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        """With `attention` at 1 the points are the whole grid, row by row; otherwise the most attended come first."""
        grid, canvas, settings = self.grid(photos, device), Canvas.of(photos, self.image_size, device), self.settings
        has_content = (canvas.pixels.amax((2, 3)) - canvas.pixels.amin((2, 3))).amax(1) > settings.contrast
        valid = grid.valid & (grid.xy * canvas.size < canvas.extent[:, None]).all(2) & has_content[:, None]
        none = torch.zeros_like(grid.xy[..., 0])
        points = PointFeatures(grid.xy, none, none, grid.tokens[:, -1], valid)
        if settings.attention == 1 and valid.shape[1] <= self.max_points:
            return Features(points, None)
        if grid.attention is None or settings.attention is None:
            raise SettingError(f"{settings.network} does not show its class token's attention; set attention=1")
        share, order = grid.attention.sort(descending=True, stable=True)
        points = points[torch.arange(len(order), device=device)[:, None], order]
        points = replace(points, valid=points.valid & (share.cumsum(1) - share < settings.attention))
        return Features(points[:, : self.max_points], None)
