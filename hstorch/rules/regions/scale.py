"""How closely a photo is read. The usual grid shows how thick its objects are, and thin ones get a finer grid."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.foreground import Foreground
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.grids import Grids
from hstorch.runtime.arrays import CPU, to_numpy
from hstorch.runtime.compiled import compiled
from hstorch.runtime.threads import side_by_side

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
        every = torch.tensor([thickness(to_numpy(foreground.fine(grid)) > 0.5) for grid in grids], device=CPU)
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
        return self.zooms(Grids.stack([grid], self.foreground.weight.device), [grid.pitch], so_far)[0]

    def zooms(self, grids: Grids, pitches: Sequence[float], so_far: float = 1.0) -> list[float]:
        """Likewise for a batch."""
        pitch, zooms = np.array(pitches), np.full(len(grids), so_far)
        most = np.minimum(pitch / float(self.finest), MOST_ZOOM / so_far)
        if len(some := np.flatnonzero(most >= LEAST_ZOOM)):
            shown = side_by_side(grids.device, thickness, to_numpy(self.foreground(grids[some.tolist()]) > 0.5))
            wanted = float(self.thickness) / np.nan_to_num(shown, nan=1)  # a thing may hide within a token
            least = float(self.least) * (so_far * pitch[some] / float(self.pitch)).clip(
                max=1
            )  # a crop is enlarged already
            wanted = np.maximum(wanted, least / so_far)
            zooms[some] *= np.where(wanted >= LEAST_ZOOM, np.minimum(wanted, most[some]), 1)
        return list(zooms.tolist())


@compiled
def thickness(mask: NDArray[np.bool_]) -> float:
    """The diameter, in tokens, of discs whose cells lie as deep as a fine mask's (h, w). NaN if it has none."""
    (height, width), total, cells = mask.shape, 0.0, 0
    depth = np.zeros((height + 2, width + 2), np.int64)  # along each column
    for y, x in np.ndindex(height, width):
        depth[y + 1, x + 1] = (depth[y, x + 1] + 1) * mask[y, x]
    for y, x in np.ndindex(height, width):
        depth[height - y, x + 1] = min(depth[height - y, x + 1], depth[height - y + 1, x + 1] + 1)
    for y, x in np.ndindex(height + 2, width + 2):
        square, step = int(depth[y, x]) ** 2, 1
        while step**2 < square:
            square, step = min(square, step**2 + min(depth[y, x - step], depth[y, x + step]) ** 2), step + 1
        total, cells = total + math.sqrt(square), cells + (square > 0)
    return 6 * (total / cells - 0.5) / FINE if cells else math.nan
