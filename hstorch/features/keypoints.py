"""Extrema of the difference of Gaussians, in tensors of fixed shape."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.constants import values_on
from hstorch.ops.filters import blur
from hstorch.ops.selection import top_k

CAMERA_SIGMA = 0.5  # the blur that a sharp image is taken to have
BASE_SIGMA = 0.8  # starting this low finds the points that doubling the image would, in a quarter of the pixels
LEVELS = 3  # in an octave
SMALLEST_OCTAVE = 16


def find_keypoints(
    grey: Tensor, extent: Tensor, count: int, contrast: float, edge_ratio: float, size_bias: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """The strongest points of images (B, S, S) within their extent (B, 2), by response times sigma ** size_bias.

    Gives positions (B, count, 2) and sigmas (B, count) in pixels, and which are points at all (B, count).
    """
    octaves = _octaves(grey)
    inner_levels = torch.arange(1, LEVELS + 1, device=grey.device) / LEVELS
    peaks = (
        _peaks(octave, extent / 2**number, 2 ** (size_bias * (number + inner_levels)))
        for number, octave in enumerate(octaves)
    )
    strength = torch.cat([octave.flatten(1) for octave in peaks], 1)
    strength, index = top_k(strength, 2 * count if edge_ratio else count)

    sides = values_on(tuple(octave.shape[-1] for octave in octaves), grey.device, torch.long)
    ends = ((LEVELS + 2) * sides**2).cumsum(0)
    octave = torch.bucketize(index, ends, right=True)
    side, within = sides[octave], index - F.pad(ends, (1, 0))[octave]
    flat = torch.cat([each.flatten(1) for each in octaves], 1)

    def at(step: Tensor | int) -> Tensor:
        return flat.gather(1, (index + step).clamp_(0, flat.shape[1] - 1))

    centre, place, curvature = at(0), [], []
    for cell, step in ((within % side, 1), (within // side % side, side), (within // side**2, side**2)):
        before, after = at(-step), at(step)
        curvature.append((2 * centre - before - after).clamp(min=1e-9))
        place.append(cell + ((after - before) / (2 * curvature[-1])).clamp(-0.5, 0.5))
    xy = torch.stack(place[:2], 2) * 2.0 ** octave[..., None] + 0.5
    sigma = BASE_SIGMA * 2 ** (octave + place[2] / LEVELS)

    valid = (strength > 0) & (centre > contrast)
    if edge_ratio:  # a point on a straight edge slides along it from one photo to the next
        cross = (at(side + 1) + at(-side - 1) - at(side - 1) - at(1 - side)) / 4
        trace, determinant = curvature[0] + curvature[1], curvature[0] * curvature[1] - cross**2
        valid &= trace**2 * edge_ratio < (edge_ratio + 1) ** 2 * determinant
        keep = (~valid).argsort(dim=1, stable=True)[:, :count]
        xy, sigma, valid = xy.take_along_dim(keep[..., None], 1), sigma.gather(1, keep), valid.gather(1, keep)
    return xy, sigma, valid


def _octaves(grey: Tensor) -> list[Tensor]:
    """For each octave, the absolute differences of Gaussians (B, LEVELS + 2, s, s)."""
    octaves, levels = [], [blur(grey, math.sqrt(BASE_SIGMA**2 - CAMERA_SIGMA**2))]
    while levels[0].shape[-1] >= SMALLEST_OCTAVE:
        for level in range(len(levels), LEVELS + 3):
            levels.append(blur(levels[-1], BASE_SIGMA * 2 ** (level / LEVELS) * math.sqrt(1 - 4 ** (-1 / LEVELS))))
        stack = torch.stack(levels, 1)
        octaves.append((stack[:, 1:] - stack[:, :-1]).abs_())
        levels = [level[:, ::2, ::2] for level in levels[-3:]]
    return octaves


def _peaks(response: Tensor, extent: Tensor, weight: Tensor) -> Tensor:
    """The response (B, L, s, s) times its level's weight, where it tops its 26 neighbours inside the image; else 0."""
    around, middle = response, response[:, 1:-1, 1:-1, 1:-1]
    for dim in (1, 2, 3):
        before, at, after = (around.narrow(dim, start, around.shape[dim] - 2) for start in range(3))
        around = torch.maximum(before, after).clamp_(min=at)
    is_peak = torch.ge(middle, around, out=around)  # a comparison into floats is vectorised; one into booleans is not
    steps = torch.arange(1, response.shape[-1] - 1, device=response.device)
    across, down = (steps < extent[:, :, None, None] - 2).float().unbind(1)  # (B, 1, s - 2)
    is_peak.mul_(across[:, :, None]).mul_(down[..., None] * weight[:, None, None])
    return F.pad(is_peak.mul_(middle), (1,) * 6)
