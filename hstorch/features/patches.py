"""Square patches at any place, size and angle, in one sampling call."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.filters import blur
from hstorch.ops.pyramid import Pyramid

STEPS = 2  # levels in an octave
SMALLEST = 12


def mipmap(grey: Tensor) -> Pyramid:
    """Of images (B, S, S)."""
    size = grey.shape[-1]
    copies = [blur(grey, 0.5)[:, None]]
    for level in range(1, 1 + int(STEPS * math.log2(size / SMALLEST))):
        source = copies[max(0, level - STEPS)]
        copies.append(F.interpolate(source, round(size / 2 ** (level / STEPS)), mode="bilinear", antialias=True))
    return Pyramid.of(copies)


def cut_patches(pyramid: Pyramid, xy: Tensor, radius: Tensor, angle: Tensor | None, samples: int) -> Tensor:
    """(B, N, samples, samples) around xy (B, N, 2), with a radius and an angle (B, N). Lengths are in pixels."""
    side, top = pyramid.level(STEPS * (2 * radius / samples).log2())
    scale = side / pyramid.size
    steps = (torch.arange(samples, device=xy.device) * 2 + 1) / samples - 1
    reach = (radius * scale)[..., None] * steps  # (B, N, samples)
    x, y = (xy * scale[..., None])[..., None, None].unbind(2)
    if angle is None:
        x, y = x + reach[:, :, None, :], y + reach[..., None]
    else:
        along, across = reach * angle.cos()[..., None], reach * angle.sin()[..., None]
        x, y = x + along[:, :, None, :] - across[..., None], y + along[..., None] + across[:, :, None, :]
    return pyramid.sample(x, y, side, top)[:, :, 0]
