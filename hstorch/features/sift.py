"""A lean RootSIFT: kornia's kernels and conventions, with histograms as matrix products."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from kornia.feature.siftdesc import get_sift_pooling_kernel
from kornia.filters import get_gaussian_kernel1d
from torch import Tensor

from hstorch.features.base import PointExtractor, PointFeatures
from hstorch.features.keypoints import find_keypoints
from hstorch.features.patches import cut_patches, mipmap
from hstorch.images.canvas import Canvas
from hstorch.images.decoding import Photo
from hstorch.ops.constants import constant
from hstorch.ops.selection import used_columns

PATCH = 16
CELLS = 4
BINS = 8
CLIP = 0.2
ANGLE_PATCH = 8
ANGLE_RADIUS = 4.5  # in sigmas
ANGLE_BINS = 16


class Sift(PointExtractor):
    words = 1600

    def points(self, photos: Sequence[Photo], device: torch.device) -> PointFeatures:
        canvas = Canvas.of(photos, self.image_size, device)
        if self.region is not None:  # its border is repeated, which makes no corner, and leaves nothing of the outside
            steps, (x1, y1, x2, y2) = (
                torch.arange(canvas.size, device=device),
                (int(v * canvas.size) for v in self.region),
            )
            pixels = canvas.pixels.index_select(2, steps.clamp(y1, y2 - 1)).index_select(3, steps.clamp(x1, x2 - 1))
            canvas = Canvas(pixels, canvas.extent)
        return self.describe(canvas)

    def describe(self, canvas: Canvas) -> PointFeatures:
        settings, grey = self.settings, canvas.grey()
        assert settings.support and settings.edge_ratio is not None and settings.size_bias is not None
        xy, sigma, valid = find_keypoints(
            grey, canvas.extent, self.max_points, settings.contrast, settings.edge_ratio, settings.size_bias
        )
        # A GPU would wait for the count of points, and a graph needs fixed shapes.
        used = used_columns(valid) if valid.is_cpu and not torch.compiler.is_compiling() else valid.shape[1]
        pyramid, angle = mipmap(grey), None
        at, radius = xy[:, :used], sigma[:, :used]
        if not settings.upright:
            angle = dominant_angle(cut_patches(pyramid, at, ANGLE_RADIUS * radius, None, ANGLE_PATCH + 1))
        descriptors = root_sift(cut_patches(pyramid, at, settings.support * radius, angle, PATCH + 1))
        spare = valid.shape[1] - used
        angle = torch.zeros_like(sigma) if angle is None else F.pad(angle, (0, spare)) * valid
        descriptors = F.pad(descriptors, (0, 0, 0, spare)) * valid[..., None]
        return PointFeatures(xy / canvas.size, sigma / canvas.size, angle, descriptors, valid)


def no_points(images: int, device: torch.device) -> PointFeatures:
    none = torch.zeros(images, 0, device=device)
    return PointFeatures(none.new_zeros(images, 0, 2), none, none, none.new_zeros(images, 0, BINS * CELLS**2), none > 0)


def root_sift(patches: Tensor) -> Tensor:
    """(..., 128) of unit length, from patches (..., PATCH + 1, PATCH + 1)."""
    histogram = _pooled_directions(patches, _cell_weights(patches.device), BINS, 1)
    clipped = F.normalize(histogram, dim=-1).clamp_(max=CLIP)
    return F.normalize(clipped, p=1, dim=-1).sqrt_()


def dominant_angle(patches: Tensor) -> Tensor:
    """(...,) The commonest direction of gradient in patches (..., ANGLE_PATCH + 1, ANGLE_PATCH + 1)."""
    histogram = _pooled_directions(patches, _angle_weights(patches.device), ANGLE_BINS, 2)
    peak = histogram.argmax(-1, keepdim=True)
    before, at, after = (histogram.gather(-1, (peak + step) % ANGLE_BINS) for step in (-1, 0, 1))
    return (peak + (after - before) / (2 * (2 * at - before - after)).clamp(min=1e-12))[..., 0] * (
        math.tau / ANGLE_BINS
    )


@constant
def _cell_weights(device: torch.device) -> Tensor:
    """(PATCH², CELLS²)"""
    width = PATCH // CELLS
    with torch.device("cpu"):
        tent = get_sift_pooling_kernel(2 * width).sum(0)
        cells = torch.stack([F.pad(tent, (cell * width, PATCH - (cell + 1) * width)) for cell in range(CELLS)], 1)
        weights = cells[width // 2 : -width // 2] * get_gaussian_kernel1d(PATCH, PATCH / math.sqrt(2), True).T
    return torch.kron(weights, weights).to(device)


@constant
def _angle_weights(device: torch.device) -> Tensor:
    """(ANGLE_PATCH², 1)"""
    weights = get_gaussian_kernel1d(ANGLE_PATCH, ANGLE_PATCH / 5, True, device=device).T.contiguous()
    return torch.kron(weights, weights)


def _pooled_directions(patches: Tensor, weights: Tensor, bins: int, reach: int) -> Tensor:
    """(..., bins * cells) Histograms of gradient direction, with weights (pixels, cells).

    A gradient adds to the directions within `reach` bins of its own, by how far its projection on each exceeds that
    on the limit. That needs no arctangent and no scatter.
    """
    rising, falling = patches[..., 1:, 1:] - patches[..., :-1, :-1], patches[..., :-1, 1:] - patches[..., 1:, :-1]
    rising, falling = rising.view(-1, len(weights)), falling.view(-1, len(weights))
    floor = torch.addcmul(rising * rising, falling, falling).sqrt_().mul_(-math.cos(reach * math.tau / bins))
    pooled, projection = [], torch.empty_like(floor)
    for direction in range(bins):
        angle = direction * math.tau / bins - math.pi / 4  # the differences run along the diagonals
        torch.add(floor, rising, alpha=math.cos(angle), out=projection).sub_(falling, alpha=math.sin(angle))
        pooled.append(projection.relu_() @ weights)
    return torch.cat(pooled, 1).view(*patches.shape[:-2], -1)
