"""Optical flow, by Lucas-Kanade and by block matching, for small motions that are no change.

Those are perspective, the error of a pose, and parts that shift a little in their places.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.differences import add_cells
from hstorch.anomaly.lighting import smooth_basis, weighted_fit
from hstorch.ops.constants import constant
from hstorch.ops.filters import smooth
from hstorch.runtime.arrays import CPU, to_numpy, to_torch
from hstorch.runtime.compiled import compiled

BLOCK = 4  # pixels that move as one
WINDOW = 1.3  # blocks
RELUCTANCE = 0.04  # the share by which a shift of one pixel must improve a block's match
MOST_ERROR = 0.25  # that one pixel counts for


class SmoothFlow:
    """Towards a grey reference (h, w), as a polynomial of its `points` (h, w), which lie within 1 of 0."""

    def __init__(self, reference: Tensor, points: Tensor) -> None:
        reference, basis = smooth(reference, 1.0), smooth_basis(points)
        gy, gx = torch.gradient(reference)
        self.reference, self.basis = reference[::2, ::2], basis.flatten(1).T.contiguous()
        self.slopes = torch.cat([slope[::2, ::2] * basis[:, ::2, ::2] for slope in (gx, gy)]).flatten(1)
        self.ridge = 0.02 * torch.eye(len(self.slopes), device=reference.device)

    def __call__(self, grey: Tensor, usable: Tensor) -> Tensor:
        """(B, h, w) complex pixels: one Gauss-Newton step."""
        error = (self.reference - smooth(grey, 1.0)[:, ::2, ::2]).view(len(grey), 1, -1)
        weight = usable[:, ::2, ::2].reshape(error.shape) / (error / 0.04).square_().add_(1).square_()
        step = weighted_fit(self.slopes.expand(len(grey), -1, -1), error, weight, self.ridge).clamp(-2, 2)
        flow = torch.bmm(self.basis.expand(len(grey), -1, -1), step.reshape(len(grey), 2, -1).mT)
        return torch.view_as_complex(flow).view(grey.shape)


def block_flow(grey: Tensor, reference: Tensor, usable: Tensor, reach: int) -> Tensor:
    """(B, h, w) complex pixels: for each block, the shift of up to `reach` that matches the reference best."""
    (height, width), (shifts, reluctance) = reference.shape, _shifts(reach, grey.device)
    errors = block_errors(F.pad(grey, (reach,) * 4, "replicate"), reference, usable.float())
    cost = _pooling(height, grey.device) @ errors @ _pooling(width, grey.device)
    cost = cost.add_(0.01 * BLOCK**2).mul_(reluctance)
    # Soft, so that a shift between two whole pixels comes out between them.
    belief = cost.div_(cost.amin(1, keepdim=True) / -10).clamp_(min=-50).exp_().flatten(2)
    flow = (shifts @ belief / belief.sum(1, keepdim=True)).unflatten(2, cost.shape[2:])
    return torch.complex(*F.interpolate(flow, (height, width), mode="bilinear").unbind(1))


def block_errors(padded: Tensor, reference: Tensor, weight: Tensor) -> Tensor:
    """(B, shifts, h / BLOCK, w / BLOCK) Each block's sum of absolute differences, for each shift within the padding."""
    height, width = reference.shape
    if padded.is_cpu:
        return to_torch(_block_errors(*(to_numpy(each.contiguous()) for each in (padded, reference, weight))), CPU)
    shifted = padded.unfold(1, height, 1).unfold(2, width, 1).clone(memory_format=torch.contiguous_format)
    errors = shifted.flatten(1, 2).sub_(reference).abs_().clamp_(max=MOST_ERROR).mul_(weight[:, None])
    return F.avg_pool2d(errors, BLOCK, divisor_override=1)


@compiled
def _block_errors(padded: NDArray[Any], reference: NDArray[Any], weight: NDArray[Any]) -> NDArray[Any]:
    """In one pass, since a CPU would spend its time on writing the shifted copies."""
    photos, height, width = weight.shape
    count, sums, most = padded.shape[1] - height + 1, np.zeros(width, np.float32), np.float32(MOST_ERROR)
    errors = np.zeros((photos, count * count, height // BLOCK, width // BLOCK), np.float32)
    for photo, row, shift in np.ndindex(photos, height // BLOCK, count * count):
        for y in range(row * BLOCK, (row + 1) * BLOCK):
            moved, known, counted = padded[photo, y + shift // count, shift % count :], reference[y], weight[photo, y]
            for x in range(width):
                sums[x] += min(abs(moved[x] - known[x]), most) * counted[x]
        add_cells(sums, BLOCK, errors[photo, shift, row])
    return errors


@constant
def _shifts(reach: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The x and y (2, shifts) of each shift, and the factor (shifts, 1, 1) on its cost."""
    steps = torch.arange(-reach, reach + 1, device=device, dtype=torch.float32)
    shifts = torch.cartesian_prod(steps, steps).flip(1)
    return shifts.T.contiguous(), (1 + RELUCTANCE * shifts.norm(dim=1))[:, None, None]


@constant
def _pooling(side: int, device: torch.device) -> Tensor:
    """A symmetric matrix that averages over nearby blocks."""
    blocks = torch.arange(side // BLOCK, device=device)
    return (-((blocks - blocks[:, None]) / WINDOW).square() / 2).clamp(min=-30).exp() / (2.5066 * WINDOW)
