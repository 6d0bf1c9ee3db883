"""Squared differences between aligned photos and the views of a reference, summed over small cells."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.runtime.compiled import compiled, inlined

CELL = 2  # pixels along a side that are judged as one


def cell_differences(pixels: Tensor, white: Tensor, weight: Tensor, views: Tensor, known: Tensor) -> Tensor:
    """(B, V, h / CELL, w / CELL) Between pixels (B, 3, h, w) with weights (B, h, w), and views (V, 3, h, w) of bytes.

    A view counts where it is `known` (V, h, w), and can't be expected to be brighter than a photo's `white`.
    """
    if pixels.is_cpu:
        arrays = (to_numpy(each.contiguous()) for each in (pixels, white, weight, views, known.view(torch.uint8)))
        return to_torch(_cell_differences(*arrays), CPU)
    total = pixels.new_zeros(len(pixels), *known.shape)
    for own, most, theirs in zip(pixels.split(1, 1), white.split(1, 1), views.unbind(1), strict=True):
        difference = torch.minimum(theirs, most).sub_(own)
        total.addcmul_(difference, difference)
    return F.avg_pool2d(total.mul_(weight[:, None]).mul_(known), CELL, divisor_override=1)


@compiled
def _cell_differences(
    pixels: NDArray[Any], white: NDArray[Any], weight: NDArray[Any], views: NDArray[Any], known: NDArray[Any]
) -> NDArray[Any]:
    """In one pass, since a CPU would spend its time on writing a copy of all views for each step."""
    photos, height, width = weight.shape
    cells, sums = np.zeros((photos, len(views), height // CELL, width // CELL), np.float32), np.zeros(width, np.float32)
    for photo, row, view in np.ndindex(photos, height // CELL, len(views)):
        for y in range(row * CELL, (row + 1) * CELL):
            counted, shown = weight[photo, y], known[view, y]
            for channel in range(3):
                own, most, theirs = pixels[photo, channel, y], white[photo, channel, y], views[view, channel, y]
                for x in range(width):
                    difference = min(np.float32(theirs[x]), most[x]) - own[x]
                    sums[x] += difference * difference * counted[x] * np.float32(shown[x])
        add_cells(sums, CELL, cells[photo, view, row])
    return cells


@inlined
def add_cells(sums: NDArray[Any], side: int, cells: NDArray[Any]) -> None:
    """Moves a row's sums (w,) into its cells (w / side,)."""
    for cell in range(len(cells)):
        total = np.float32(0)
        for step in range(side):
            total += sums[cell * side + step]
        cells[cell] = total
    sums.fill(0)
