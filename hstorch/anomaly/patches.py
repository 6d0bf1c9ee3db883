"""Tokens in the compact form in which they are compared and stored."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from kornia.color import rgb_to_lab
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.images.pixels import Pixels
from hstorch.ops.batch import Batch
from hstorch.ops.cells import Cells
from hstorch.ops.flat import saved
from hstorch.ops.geometry import lattice
from hstorch.ops.pca import Projection
from hstorch.ops.selection import spread_out

DIMENSIONS, STAND_INS = 128, 64
SAMPLE = 12_000  # tokens that the principal axes are fitted to
SUBCELLS = 2  # along each side of a token, for its colours


@dataclass(frozen=True)
class Patches(Batch):
    cells: Cells = saved("cells")  # (B,)
    codes: Tensor = saved("codes")  # (B, N, d) float16 of unit length: all blocks, the weakest axis first
    colour: Tensor = saved("colour")  # (B, N, SUBCELLS², 3) float16: CIELAB over 100

    @property
    def places(self) -> Tensor:
        """(B, N) complex"""
        return torch.view_as_complex(self.cells.xy)


@dataclass(frozen=True)
class Encoder:
    """Centres each block's tokens on those of the good photos, and keeps their principal axes."""

    mean: Tensor = saved("mean")  # (blocks, D)
    axes: Tensor = saved("axes")  # (blocks * D, DIMENSIONS)

    @classmethod
    def fit(cls, grid: TokenGrid) -> Self:
        photo, token = grid.tokens[:, -1].any(2).nonzero().unbind(1)
        some = spread_out(len(photo), SAMPLE, photo.device)
        sample = grid.tokens[photo[some], :, token[some]].float()
        unit = F.normalize(sample - sample.mean(0), dim=2)
        return cls(sample.mean(0), Projection.fit(unit.flatten(1), DIMENSIONS).axes)

    def __call__(self, grid: TokenGrid, rgb: Tensor) -> Patches:
        """With the colours (B, 3, N, SUBCELLS²). Tokens that are zero, as outside a region, are not valid."""
        cells = replace(grid.cells, valid=grid.tokens[:, -1].any(2))
        unit = F.normalize(grid.tokens.transpose(1, 2) - self.mean, dim=3)
        codes = unit.flatten(2) @ self.axes / len(self.mean) ** 0.5
        # The weakest axes stand in for all that are left out, or a token unlike all good ones would merely be short.
        weak, strong = codes.tensor_split([STAND_INS], 2)
        rest = (1 - strong.square().sum(2, keepdim=True)).relu().sqrt()
        codes = torch.cat([F.normalize(weak, dim=2) * rest, strong], 2)
        return Patches(cells, codes.half(), (rgb_to_lab(rgb).permute(0, 2, 3, 1) / 100).half())


def colours_of(cells: Cells, pixels: Pixels) -> Tensor:
    """(B, 3, N, SUBCELLS²)"""
    size = torch.view_as_complex(cells.size)
    inside = lattice(size / 2, SUBCELLS, SUBCELLS).flatten(1)
    points = torch.view_as_complex(cells.xy)[:, None, :, None] + inside[:, None, None]
    return pixels.sample(points, cells.size.mean(1, keepdim=True) / SUBCELLS)[:, 0]
