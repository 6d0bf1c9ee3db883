"""How closely a photo is read. The usual grid shows how thick its objects are, and thin ones get a finer grid."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.runtime.arrays import CPU, to_numpy

THICKNESS = 4.0  # tokens across an object, below which touching ones can't be told apart
FINEST = 3.5  # pixels to a token's side
LEAST_ZOOM, MOST_ZOOM = 1.4, 16.0


@dataclass(frozen=True)
class Scale:
    foreground: Foreground = saved("foreground")  # on the usual grid
    thickness: Tensor = saved("thickness")  # () tokens, to which objects are enlarged
    finest: Tensor = saved("finest")  # () the least pitch
    pitch: Tensor = saved("pitch")  # () of a usual photo, before its zoom
    least: Tensor = saved("least")  # () the zoom of a usual photo. One that looks thicker may well show a heap

    @classmethod
    def learn(cls, foreground: Foreground, grids: Sequence[Grid]) -> Self:
        """A collection of large objects is never read more finely than its training photos were."""
        every = torch.tensor([thickness(foreground.fine(grid)) for grid in grids], device=CPU)
        usual, pitch = every.nanmedian().nan_to_num(THICKNESS), statistics.median(grid.pitch for grid in grids)
        small = LEAST_ZOOM * usual <= THICKNESS
        finest, least = usual.new_tensor(FINEST if small else pitch), (THICKNESS / usual).where(small, 1)
        return cls(foreground, usual.clamp(min=THICKNESS), finest, usual.new_tensor(pitch), least)

    @property
    def small(self) -> bool:
        """Whether the training photos themselves were read closely."""
        return bool(self.least > 1)

    def zoom(self, grid: Grid, so_far: float = 1.0) -> float:
        """The factor on the sides of a photo's usual grid, by what a grid at the zoom `so_far` shows."""
        if (most := min(grid.pitch / float(self.finest), MOST_ZOOM / so_far)) < LEAST_ZOOM:
            return so_far
        shown = thickness(self.foreground.fine(grid))
        wanted = float(self.thickness) / (1 if math.isnan(shown) else shown)  # a thing may hide within a token
        least = float(self.least) * min(1, so_far * grid.pitch / float(self.pitch))  # a crop is enlarged already
        wanted = max(wanted, least / so_far)
        return so_far * min(wanted, most) if wanted >= LEAST_ZOOM else so_far


def thickness(fine: Tensor) -> float:
    """The diameter, in tokens, of discs whose cells lie as deep as the foreground's (h, w). NaN if it has none."""
    mask = to_numpy(F.pad(fine, (1, 1, 1, 1))) > 0.5
    return float(6 * (ndimage.distance_transform_edt(mask)[mask].mean() - 0.5) / FINE) if mask.any() else math.nan
