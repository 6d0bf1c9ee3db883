"""Square patches at any place, size and angle, in one sampling call."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.blur import blur

STEPS = 2  # levels in an octave
SMALLEST = 12


@dataclass(frozen=True)
class Mipmap:
    """Ever smaller copies of each image, one under another. A patch is read from the copy that suits its pitch."""

    atlas: Tensor  # (B, 1, H, S)
    side: Tensor  # (L,) of each copy
    top: Tensor  # (L,)

    @classmethod
    def of(cls, grey: Tensor) -> "Mipmap":
        size = grey.shape[-1]
        copies = [blur(grey, 0.5)[:, None]]
        for level in range(1, 1 + int(STEPS * math.log2(size / SMALLEST))):
            source = copies[max(0, level - STEPS)]
            copies.append(F.interpolate(source, round(size / 2 ** (level / STEPS)), mode="bilinear", antialias=True))
        atlas = torch.cat([F.pad(copy, (0, size - copy.shape[-1])) for copy in copies], 2)
        side = torch.tensor([copy.shape[-1] for copy in copies], dtype=grey.dtype, device=grey.device)
        return cls(atlas, side, side.cumsum(0) - side)

    def patches(self, xy: Tensor, radius: Tensor, angle: Tensor | None, samples: int) -> Tensor:
        """(B, N, samples, samples) around xy (B, N, 2), with a radius and an angle (B, N). All are in pixels."""
        height, width = self.atlas.shape[2:]
        level = (STEPS * (2 * radius / samples).log2()).floor().clamp(0, len(self.side) - 1).long()
        side = self.side[level]
        scale = side / width
        steps = (torch.arange(samples, device=xy.device) * 2 + 1) / samples - 1
        reach = (radius * scale)[..., None] * steps  # (B, N, samples)
        x, y = (xy * scale[..., None])[..., None, None].unbind(2)
        if angle is None:
            x, y = x + reach[:, :, None, :], y + reach[..., None]
        else:
            along, across = reach * angle.cos()[..., None], reach * angle.sin()[..., None]
            x, y = x + along[:, :, None, :] - across[..., None], y + along[..., None] + across[:, :, None, :]
        last, top = side[..., None, None] - 0.5, self.top[level][..., None, None]
        x = x.clamp_(min=0.5).clamp_(max=last).mul_(2 / width).sub_(1)
        y = y.clamp_(min=0.5).clamp_(max=last).add_(top).mul_(2 / height).sub_(1)
        grid = torch.view_as_real(torch.complex(x, y)).flatten(2, 3)
        return F.grid_sample(self.atlas, grid, align_corners=False).view(*radius.shape, samples, samples)
