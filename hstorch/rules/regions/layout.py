"""Where in its object a token lies. An object's box is cut into cells, and a token tells which cell it belongs in.

A shoe belongs at the bottom and a left shoulder on the left, so a box around two people fits their tokens worse than a
box around each. A token may suit several cells, as a wrapper's twist suits any corner, which covers the poses that a
collection shows.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.ops.pca import Projection
from hstorch.runtime.arrays import CPU

CELLS = 5  # to a box's side
SIZE_STEP = 0.08  # of the log height and log width, in the table of sizes
SIZE_STEPS = 64


@dataclass(frozen=True)
class Layout:
    projection: Projection = saved("projection")  # blind to a token's place in the photo
    weight: Tensor = saved("weight")  # (d, CELLS²)
    bias: Tensor = saved("bias")  # (CELLS²,)
    hidden: Tensor = saved("hidden")  # (d, H) a layer beside that linear one
    hidden_bias: Tensor = saved("hidden_bias")  # (H,)
    output: Tensor = saved("output")  # (H, CELLS²)
    log_prior: Tensor = saved("log_prior")  # (CELLS²,) the share of the objects' tokens in each cell
    size_cost: Tensor = saved("size_cost")  # (SIZE_STEPS, SIZE_STEPS) what a box pays, by its height and width
    typical_area: Tensor = saved("typical_area")  # () tokens of a typical object

    @property
    @kept
    def area(self) -> float:
        """`typical_area`, on the host."""
        return float(self.typical_area)

    def evidence(self, projected: Tensor) -> Tensor:
        """(..., CELLS, CELLS) log p(token | cell) - log p(token), for projected tokens (..., d)."""
        logits = projected @ self.weight + self.bias + (projected @ self.hidden + self.hidden_bias).relu() @ self.output
        return (logits.log_softmax(-1) - self.log_prior).unflatten(-1, (CELLS, CELLS))

    def cost(self, heights: Tensor, widths: Tensor) -> Tensor:
        """(H, W) For heights (H,) and widths (W,) in tokens."""
        row, column = ((side.log() / SIZE_STEP).round().long().clamp(0, SIZE_STEPS - 1) for side in (heights, widths))
        return self.size_cost[row][:, column]


def cell_weights(places: Tensor, start: Tensor | int, stop: Tensor | int) -> Tensor:
    """(..., CELLS) How each place along one axis is shared between two neighbouring cells; 0 outside the span."""
    share = (places - start) / (stop - start)
    position = (share * CELLS - 0.5).clamp(0, CELLS - 1)
    weights = (1 - (position[..., None] - torch.arange(CELLS, device=CPU)).abs()).clamp(min=0)
    return weights * ((share > 0) & (share < 1))[..., None]


def size_costs(sizes: Tensor, weight: Tensor, deviation: float = 0.2, rarest: float = 1e-3) -> Tensor:
    """(SIZE_STEPS, SIZE_STEPS) Minus the log of a kernel estimate over heights and widths (N, 2), 0 at its peak."""
    steps = torch.arange(SIZE_STEPS, device=CPU) * SIZE_STEP
    down, across = (-0.5 * ((sizes.log().T[:, None] - steps[:, None]) / deviation).square()).exp()
    density = (down * weight) @ across.T
    return math.log1p(rarest) - (density / density.max() + rarest).log()
