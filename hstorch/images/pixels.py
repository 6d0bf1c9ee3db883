"""Colours of photos at any points and pitch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.ops.batch import Batch
from hstorch.ops.filters import smooth
from hstorch.ops.geometry import within
from hstorch.ops.pyramid import Pyramid

LEVELS = 4


@dataclass(frozen=True)
class Pixels(Batch):
    """Each photo's canvas at a half, a quarter, and so on of its size. Points are complex, in shares of its side."""

    pyramid: Pyramid  # (B,) RGB from 0 to 1
    extent: Tensor  # (B,) complex: the photo's width and height

    @classmethod
    def of(cls, photos: Sequence[Photo], size: int, device: torch.device) -> Self:
        canvas = Canvas.of(photos, size, device)
        levels = [F.interpolate(canvas.pixels, pyramid_side(size), mode="bilinear", antialias=True)]
        for _ in range(1, LEVELS):
            levels.append(F.avg_pool2d(smooth(levels[-1], 0.8), 2))
        return cls(Pyramid.of(levels), torch.view_as_complex(canvas.extent / size))

    @property
    def pitch(self) -> float:
        return 1 / self.pyramid.size

    def sample(self, points: Tensor, pitch: Tensor) -> Tensor:
        """(B, N, 3, h, w) at points (B, N, h, w), which lie `pitch` (B, N) apart."""
        return self.on_level(points, *self.level(pitch))

    def level(self, pitch: Tensor) -> tuple[Tensor, Tensor]:
        """As the pyramid's, for points that lie `pitch` (B, N) apart."""
        return self.pyramid.level((pitch / self.pitch).log2() + 0.25)

    def on_level(self, points: Tensor, side: Tensor, top: Tensor) -> Tensor:
        scale = side[..., None, None]
        return self.pyramid.sample(points.real * scale, points.imag * scale, side, top)

    def holds(self, points: Tensor) -> Tensor:
        """Which points (B, ...) lie in their photo."""
        half = self.extent.view(-1, *[1] * (points.ndim - 1)) / 2
        return within(points - half, half)


def pyramid_side(image_size: int) -> int:
    return max(1, round(image_size / 2.0**LEVELS)) << (LEVELS - 1)
