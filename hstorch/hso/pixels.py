"""Colours of photos at any points and pitch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.blur import blur
from hstorch.hso.geometry import within
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.runtime.batch import Batch

LEVELS = 4


@dataclass(frozen=True)
class Pyramid(Batch):
    """Each photo at a half, a quarter, and so on of its size, side by side."""

    atlas: Tensor  # (B, 3, S, 2S) from 0 to 1
    extent: Tensor  # (B,) complex: the photo's width and height

    @classmethod
    def of(cls, photos: Sequence[Photo], size: int, device: torch.device) -> Self:
        canvas = Canvas.of(photos, size, device)
        side = pyramid_side(size)
        levels = [F.interpolate(canvas.pixels, side, mode="bilinear", antialias=True)]
        for _ in range(1, LEVELS):
            levels.append(F.avg_pool2d(smooth(levels[-1], 0.8), 2))
        atlas = torch.cat([F.pad(level, (0, 0, 0, side - level.shape[2])) for level in levels], 3)
        return cls(F.pad(atlas, (0, 2 * side - atlas.shape[3])), torch.view_as_complex(canvas.extent / size))

    @property
    def pitch(self) -> float:
        return 1 / self.atlas.shape[2]

    def sample(self, points: Tensor, pitch: Tensor) -> Tensor:
        """(B, N, 3, h, w) at points (B, N, h, w), which lie `pitch` (B, N) apart."""
        level = (pitch / self.pitch).log2().add(0.25).floor().clamp(0, LEVELS - 1)[..., None, None]
        share, edge = 0.5**level, self.pitch / 2
        x = (points.real * share).clamp_(min=edge).clamp_(max=share - edge).add_(1 - 2 * share)
        y = (points.imag * share).clamp_(min=edge).clamp_(max=share - edge).mul_(2).sub_(1)
        colours = F.grid_sample(self.atlas, torch.stack([x, y], -1).flatten(1, 2), align_corners=False)
        return colours.unflatten(2, points.shape[1:3]).transpose(1, 2)

    def holds(self, points: Tensor) -> Tensor:
        """Which points (B, ...) lie in their photo."""
        half = self.extent.view(-1, *[1] * (points.ndim - 1)) / 2
        return within(points - half, half)


def pyramid_side(image_size: int) -> int:
    return max(1, round(image_size / 2.0**LEVELS)) << (LEVELS - 1)


def lattice(half: Tensor, height: int, width: int) -> Tensor:
    """(..., height, width) The centres of the cells of rectangles around the origin, with half sides `half` (...)."""
    y, x = ((torch.arange(count, device=half.device) * 2 + 1) / count - 1 for count in (height, width))
    return half.real[..., None, None] * x + 1j * half.imag[..., None, None] * y[:, None]


def smooth(images: Tensor, sigma: float) -> Tensor:
    """Blurs (..., H, W)."""
    return blur(images.reshape(-1, *images.shape[-2:]), sigma).view(images.shape)


def spread_out(count: int, most: int, device: torch.device) -> Tensor:
    """At most `most` of `count` indices, evenly spaced."""
    return torch.linspace(0, count - 1, min(count, most), device=device).round().long()


def dilated(values: Tensor, cells: int) -> Tensor:
    """The maximum (..., h, w) within so many cells, by doubling, which beats pooling by far on a CPU."""
    values = F.pad(values, (cells,) * 4)
    for dim in (-1, -2):
        width = 1
        while (step := min(width, 2 * cells + 1 - width)) > 0:
            length, width = values.shape[dim] - step, width + step
            values = torch.maximum(values.narrow(dim, 0, length), values.narrow(dim, step, length))
    return values
