"""DINOv2 beside SIFT: its tokens know an object from any side, but only SIFT's points are exact enough for geometry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from hstorch.features.dinov2 import PATCH, Dinov2
from hstorch.features.points import Extractor, Features
from hstorch.features.sift import Sift
from hstorch.images.decoding import Photo, fitted
from hstorch.runtime.batch import Batch
from hstorch.settings.features import FeatureSettings

PIXELS_A_TOKEN = 16
SIFT_LENGTH = 128


@dataclass(frozen=True)
class Tokens(Batch):
    """A grid over the square canvas. Without DINOv2 it has no cells."""

    descriptors: Tensor  # (B, s, s, D) float16, with a last 1 for the classifier's bias; 0 outside the photo

    @classmethod
    def apart(cls, features: Features, extractor: Extractor) -> tuple[Features, Self]:
        """The points alone, and the tokens."""
        if not isinstance(extractor, SiftAndDinov2):
            return features, cls(features.descriptors.new_zeros(len(features), 0, 0, 0))
        points, grid = features[:, : -(extractor.side**2)], features[:, -(extractor.side**2) :]
        tokens = F.pad(grid.descriptors, (0, 1), value=1.0) * grid.valid[..., None]
        points = replace(points, descriptors=points.descriptors[..., :SIFT_LENGTH]).map(torch.clone)
        return points, cls(tokens.half().unflatten(1, (extractor.side, extractor.side)))

    @property
    def side(self) -> int:
        return self.descriptors.shape[1]

    @property
    def places(self) -> Tensor:
        """(s, s) complex"""
        steps = (torch.arange(self.side, device=self.descriptors.device) + 0.5) / self.side
        return steps + 1j * steps[:, None]


class SiftAndDinov2(Extractor):
    """Gives SIFT's points and then the grid of tokens as one list, which the feature cache can keep."""

    def __init__(self, settings: FeatureSettings, pretrained: bool) -> None:
        super().__init__(settings)
        self.side = round(self.image_size / PIXELS_A_TOKEN)
        self.sift = Sift(settings)
        whole_grid = replace(settings, image_size=self.side * PATCH, max_points=self.side**2, attention=1.0)
        self.dinov2 = Dinov2(whole_grid, pretrained)

    @property
    def fingerprint(self) -> str:
        return f"sift and {super().fingerprint}"

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        sizes = [fitted(photo.width, photo.height, self.dinov2.image_size) for photo in photos]
        smaller = [
            replace(p, pixels=resize(p.pixels, size, antialias=True)) for p, size in zip(photos, sizes, strict=True)
        ]
        points, tokens = self.sift.extract(photos, device), self.dinov2.extract(smaller, device)
        padded = F.pad(points.descriptors, (0, tokens.descriptors.shape[2] - SIFT_LENGTH))
        return Features.cat([replace(points, descriptors=padded), tokens], 1)
