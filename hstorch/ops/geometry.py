"""Points and similarity transforms as complex numbers: x + iy, in shares of the photo's longer side."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.constants import constant
from hstorch.ops.flat import saved


@dataclass(frozen=True)
class Pose(Batch):
    """Takes z to turn * z + shift. The fields are complex, and of any one shape."""

    turn: Tensor = saved("turn")
    shift: Tensor = saved("shift")

    def apply(self, points: Tensor) -> Tensor:
        """Points (..., N), where the pose has shape (...)."""
        return self.turn[..., None] * points + self.shift[..., None]

    def undo(self, points: Tensor) -> Tensor:
        return (points - self.shift[..., None]) / self.turn[..., None]


def square(z: Tensor) -> Tensor:
    """|z|², without the slow square root of `abs`."""
    return torch.addcmul(z.real * z.real, z.imag, z.imag)


def stretched(points: Tensor, by: Tensor | complex) -> Tensor:
    """With x and y scaled by the real and the imaginary part."""
    return torch.complex(points.real * by.real, points.imag * by.imag)


def corners(half: Tensor) -> Tensor:
    """(..., 4) of rectangles around the origin, whose half width and half height are `half` (...)."""
    return torch.stack([half, half.conj(), -half, -half.conj()], -1)


def bounds(points: Tensor) -> Tensor:
    """(..., 4) The upright box around points (..., N)."""
    return torch.stack([points.real.amin(-1), points.imag.amin(-1), points.real.amax(-1), points.imag.amax(-1)], -1)


def within(points: Tensor, half: Tensor) -> Tensor:
    return (points.real.abs() <= half.real) & (points.imag.abs() <= half.imag)


def lattice(half: Tensor, height: int, width: int) -> Tensor:
    """(..., height, width) The centres of the cells of rectangles around the origin, with half sides `half` (...)."""
    across, down = torch.view_as_real(half.resolve_conj()[..., None, None]).unbind(-1)
    return torch.complex(across * _centres(width, half.device), down * _centres(height, half.device)[:, None])


def sampled(values: Tensor, points: Tensor, half: Tensor) -> Tensor:
    """(N, C, ...) Values (C, h, w) over a rectangle around the origin, at points (N, ...); 0 outside it."""
    at = (torch.view_as_real(points) / torch.view_as_real(half)).flatten(1, -2)
    flat = F.grid_sample(values[None], at[None], align_corners=False)[0]
    return flat.transpose(0, 1).unflatten(2, points.shape[1:])


@constant
def _centres(count: int, device: torch.device) -> Tensor:
    """(count,) Of equal cells from -1 to 1."""
    return (torch.arange(count, device=device) * 2 + 1) / count - 1
