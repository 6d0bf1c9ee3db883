"""Grids of different shapes in one batch, each laid out row by row and padded to N cells."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import constant, kept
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
    @kept
    def extent(self) -> Tensor:
        """(B, 2) Width and height."""
        return self.size * self.shape.flip(1)

    @property
    @kept
    def position(self) -> Tensor:
        """(B, N, 2) Each cell's column and row."""
        index, columns = torch.arange(self.valid.shape[1], device=self.shape.device), self.shape[:, 1:]
        return torch.stack([index % columns, index // columns], 2)

    @property
    @kept
    def xy(self) -> Tensor:
        """(B, N, 2) The middle of each cell."""
        return (self.position + 0.5) * self.size[:, None]

    def index_at(self, xy: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest cell (B, M) to each place (B, M, 2), and whether the place lies on the grid."""
        position = (xy / self.size[:, None]).floor().long()
        return self._index(position), ((position >= 0) & (position < self.shape.flip(1)[:, None])).all(2)

    @kept
    def window(self, radius: int) -> Tensor:
        """(B, N, K) The cells at the `offsets` from each cell. Beyond the edge they repeat."""
        around = self.position[:, :, None] + offsets(radius, self.shape.device)
        return self._index(around.flatten(1, 2)).view(around.shape[:3])

    def blurred(self, values: Tensor, sigma: float) -> Tensor:
        """Gaussian blur of values (B, N, ...) over the valid cells; `sigma` is in cells."""
        window, kernel = self._gaussian(sigma)
        around = F.embedding(window, values.reshape(self.valid.numel(), -1))  # (B, N, K, C)
        return (kernel @ around).view(values.shape)

    @kept
    def _gaussian(self, sigma: float) -> tuple[Tensor, Tensor]:
        """Each cell's neighbours (B, N, K) among the cells of all grids, and their weights (B, N, 1, K)."""
        radius, (grids, count), device = math.ceil(1.5 * sigma), self.valid.shape, self.valid.device
        window = self.window(radius) + count * torch.arange(grids, device=device).view(-1, 1, 1)
        kernel = (-offsets(radius, device).square().sum(1) / (2 * sigma**2)).exp() * self.valid.take(window)
        return window, (F.normalize(kernel, p=1, dim=2) * self.valid[..., None])[:, :, None]

    def resized(self, values: Tensor, side: int) -> Tensor:
        """(B, side, side) Bilinear interpolation of values (B, N) over the whole of each grid."""
        starts, columns, down, across = self._bilinear(side)
        left, right = values.gather(1, (starts + columns).flatten(1)).view(-1, 2, 2, side, side).unbind(2)
        top, bottom = left.lerp(right, across).unbind(1)
        return top.lerp(bottom, down)

    @kept
    def _bilinear(self, side: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The starts of the two rows and the two columns around each point, and its shares down and across them."""
        shape, device = self.shape[..., None], self.shape.device
        at = (torch.arange(side, device=device) + 0.5) / side * shape - 0.5  # (B, 2, side)
        ends = at.floor().long()[:, :, None] + torch.arange(2, device=device)[:, None]
        rows, columns = ends.clamp(min=0).minimum(shape[..., None] - 1).unbind(1)  # (B, 2, side)
        down, across = (at - at.floor()).unbind(1)
        return (
            (rows * shape[:, 1:])[:, :, None, :, None],
            columns[:, None, :, None],
            down[..., None],
            across[:, None, None],
        )

    def _index(self, position: Tensor) -> Tensor:
        nearest = torch.minimum(position.clamp(min=0), self.shape.flip(1)[:, None] - 1)
        return nearest[..., 1] * self.shape[:, 1:] + nearest[..., 0]


@constant
def offsets(radius: int, device: torch.device) -> Tensor:
    """(K, 2) The steps to all cells of a square window."""
    steps = torch.arange(-radius, radius + 1, device=device)
    return torch.cartesian_prod(steps, steps)
