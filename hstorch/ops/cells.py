"""Grids of different shapes in one batch, each laid out row by row and padded to N cells."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import constant
from hstorch.ops.flat import saved


@dataclass(frozen=True)
class Cells(Batch):
    shape: Tensor = saved("shape")  # (B, 2) rows and columns
    size: Tensor = saved("size")  # (B, 2) a cell's width and height
    valid: Tensor = saved("valid")  # (B, N)

    @classmethod
    def of(cls, shape: Tensor, size: Tensor, count: int) -> Self:
        return cls(shape, size, torch.arange(count, device=shape.device) < shape.prod(1, keepdim=True))

    @property
    def extent(self) -> Tensor:
        """(B, 2) Width and height."""
        return self.size * self.shape.flip(1)

    @property
    def position(self) -> Tensor:
        """(B, N, 2) Each cell's column and row."""
        index, columns = torch.arange(self.valid.shape[1], device=self.shape.device), self.shape[:, 1:]
        return torch.stack([index % columns, index // columns], 2)

    @property
    def xy(self) -> Tensor:
        """(B, N, 2) The middle of each cell."""
        return (self.position + 0.5) * self.size[:, None]

    def index_at(self, xy: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest cell (B, M) to each place (B, M, 2), and whether the place lies on the grid."""
        position = (xy / self.size[:, None]).floor().long()
        return self._index(position), ((position >= 0) & (position < self.shape.flip(1)[:, None])).all(2)

    def window(self, radius: int) -> Tensor:
        """(B, N, K) The cells at the `offsets` from each cell. Beyond the edge they repeat."""
        around = self.position[:, :, None] + offsets(radius, self.shape.device)
        return self._index(around.flatten(1, 2)).view(around.shape[:3])

    def blurred(self, values: Tensor, sigma: float) -> Tensor:
        """Gaussian blur of values (B, N, ...) over the valid cells; `sigma` is in cells."""
        radius = math.ceil(1.5 * sigma)
        window, rows = self.window(radius), torch.arange(len(self), device=values.device)[:, None, None]
        kernel = (-offsets(radius, values.device).square().sum(1) / (2 * sigma**2)).exp() * self.valid[rows, window]
        kernel = F.normalize(kernel, p=1, dim=2) * self.valid[..., None]
        return torch.einsum("bnk,bnk...->bn...", kernel, values[rows, window])

    def resized(self, values: Tensor, side: int) -> Tensor:
        """(B, side, side) Bilinear interpolation of values (B, N) over the whole of each grid."""
        steps = (torch.arange(side, device=values.device) + 0.5) / side
        at = steps * self.shape[..., None] - 0.5  # (B, 2, side)
        last, share = self.shape[..., None] - 1, at - at.floor()
        ends = [(at.floor().long() + step).clamp(min=0).minimum(last) for step in (0, 1)]

        def along(rows: Tensor) -> Tensor:
            start = (rows * self.shape[:, 1:])[..., None]
            left, right = (values.gather(1, (start + end[:, 1, None]).flatten(1)).view(-1, side, side) for end in ends)
            return left.lerp(right, share[:, 1, None])

        return along(ends[0][:, 0]).lerp(along(ends[1][:, 0]), share[:, 0, :, None])

    def _index(self, position: Tensor) -> Tensor:
        nearest = torch.minimum(position.clamp(min=0), self.shape.flip(1)[:, None] - 1)
        return nearest[..., 1] * self.shape[:, 1:] + nearest[..., 0]


@constant
def offsets(radius: int, device: torch.device) -> Tensor:
    """(K, 2) The steps to all cells of a square window."""
    steps = torch.arange(-radius, radius + 1, device=device)
    return torch.cartesian_prod(steps, steps)
