"""Tokens in the compact form in which they are compared and stored."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.features.base import TokenGrid
from hstorch.images.pixels import Pixels
from hstorch.ops.batch import Batch
from hstorch.ops.cells import Cells
from hstorch.ops.constants import values_on
from hstorch.ops.flat import saved
from hstorch.ops.geometry import lattice
from hstorch.ops.pca import Projection
from hstorch.ops.selection import spread_out

DIMENSIONS, STAND_INS = 128, 64
SAMPLE = 12_000  # tokens that the principal axes are fitted to
SUBCELLS = 2  # along each side of a token, for its colours
# From linear sRGB to XYZ over that of white, and from the cube roots of those to CIELAB over 100.
TO_XYZ = (0.433946, 0.376214, 0.189825), (0.212671, 0.71516, 0.072169), (0.017757, 0.109469, 0.872705)
TO_LAB = (0.0, 1.16, 0.0), (5.0, -5.0, 0.0), (0.0, 2.0, -2.0)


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
        return Patches(cells, codes.half(), lab_of(rgb.permute(0, 2, 3, 1)).half())


def lab_of(rgb: Tensor) -> Tensor:
    """(..., 3) CIELAB over 100, from sRGB from 0 to 1. kornia's waits for a GPU four times."""
    to_xyz, to_lab = (values_on(each, rgb.device, rgb.dtype) for each in (TO_XYZ, TO_LAB))
    xyz = torch.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92) @ to_xyz.T
    return (torch.where(xyz > 0.008856, xyz ** (1 / 3), 7.787 * xyz + 4 / 29) - 4 / 29) @ to_lab.T


def colours_of(cells: Cells, pixels: Pixels) -> Tensor:
    """(B, 3, N, SUBCELLS²)"""
    size = torch.view_as_complex(cells.size)
    inside = lattice(size / 2, SUBCELLS, SUBCELLS).flatten(1)
    points = torch.view_as_complex(cells.xy)[:, None, :, None] + inside[:, None, None]
    return pixels.sample(points, cells.size.mean(1, keepdim=True) / SUBCELLS)[:, 0]
