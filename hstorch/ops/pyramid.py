"""Image pyramids that are sampled at any places and levels in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import values_on


@dataclass(frozen=True)
class Pyramid(Batch):
    atlas: Tensor  # (B, C, H, S) ever smaller square copies of each image, one under another
    sides: Tensor  # (B, L) of the copies

    @classmethod
    def of(cls, levels: Sequence[Tensor]) -> Self:
        """From copies (B, C, s, s), the largest first."""
        sides = [level.shape[3] for level in levels]
        atlas = torch.cat([F.pad(level, (0, sides[0] - level.shape[3])) for level in levels], 2)
        return cls(atlas, values_on(tuple(sides), atlas.device, atlas.dtype).expand(len(atlas), -1))

    @property
    def size(self) -> int:
        return self.atlas.shape[3]

    def level(self, number: Tensor) -> tuple[Tensor, Tensor]:
        """The side and the top row (B, N) of the levels that are nearest below `number` (B, N)."""
        index = number.floor().clamp(0, self.sides.shape[1] - 1).long()
        return self.sides.gather(1, index), (self.sides.cumsum(1) - self.sides).gather(1, index)

    def sample(self, x: Tensor, y: Tensor, side: Tensor, top: Tensor) -> Tensor:
        """(B, N, C, h, w) At x and y (B, N, h, w), in pixels of their `level`. The two are overwritten."""
        height, width = self.atlas.shape[2:]
        last = side[..., None, None] - 0.5
        x = x.clamp_(min=0.5).clamp_(max=last).mul_(2 / width).sub_(1)
        y = y.clamp_(min=0.5).clamp_(max=last).add_(top[..., None, None]).mul_(2 / height).sub_(1)
        grid = torch.view_as_real(torch.complex(x, y))
        values = F.grid_sample(self.atlas, grid.flatten(2, 3), align_corners=False)
        return values.unflatten(3, grid.shape[2:4]).transpose(1, 2)
