"""What every extractor gives, and what it has to be."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hstorch.errors import ImageError
from hstorch.images.decoding import Photo
from hstorch.runtime.batch import Batch
from hstorch.settings.features import FeatureSettings

REVISION = 1  # raise it when an extractor changes, so that cached features are not reused


@dataclass(frozen=True)
class Features(Batch):
    """Padded, the strongest first. Lengths are shares of the image's longer side, from its top left corner."""

    xy: Tensor  # (B, N, 2)
    size: Tensor  # (B, N) 0 from an extractor that measures none
    angle: Tensor  # (B, N) radians, clockwise on screen
    descriptors: Tensor  # (B, N, D)
    valid: Tensor  # (B, N)


class Extractor(nn.Module):
    """The points of an image depend on that image alone, never on its batch."""

    words: int = 1000  # the size of vocabulary that suits these descriptors
    takes_points = False

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__()
        assert settings.image_size and settings.max_points, "the settings must be suited to a model"
        self.settings, self.image_size, self.max_points = settings, settings.image_size, settings.max_points

    @property
    def fingerprint(self) -> str | None:
        """All that the features depend on besides the pixels, or None if that can't be known."""
        return f"{REVISION} {self.settings}"

    def forward(self, photos: Sequence[Photo], device: torch.device) -> Features:
        if not self.takes_points and any(photo.points is not None for photo in photos):
            raise ImageError(f'Points need a model learnt with features="custom", not "{self.settings.name}"')
        return self.extract(photos, device)

    def extract(self, photos: Sequence[Photo], device: torch.device) -> Features:
        raise NotImplementedError
