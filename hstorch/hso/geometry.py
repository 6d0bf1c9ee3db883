"""Points and similarity transforms as complex numbers: x + iy, in shares of the photo's longer side."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hstorch.features.points import Features
from hstorch.runtime.batch import Batch

TINY = 1e-12


@dataclass(frozen=True)
class Keypoints(Batch):
    place: Tensor  # (B, N) complex
    frame: Tensor  # (B, N) complex: size and angle; 0 where the extractor measures neither
    descriptors: Tensor  # (B, N, D)
    valid: Tensor  # (B, N)

    @classmethod
    def of(cls, features: Features, projection: "Projection") -> Self:
        place = torch.view_as_complex(features.xy.contiguous())
        turned = (features.angle != 0).any(1, keepdim=True)  # a user may give angles without sizes
        frame = torch.polar(torch.where(features.size > 0, features.size, turned.float()), features.angle)
        return cls(place, frame, (features.descriptors - projection.mean) @ projection.axes, features.valid)


@dataclass(frozen=True)
class Projection(Batch):
    """The descriptors' principal axes. Half of them tell features apart nearly as well as all, in half the time."""

    mean: Tensor  # (D,)
    axes: Tensor  # (D, d)

    @classmethod
    def fit(cls, descriptors: Tensor, dimensions: int) -> Self:
        mean = descriptors.mean(0)
        if descriptors.shape[1] <= dimensions:
            return cls(mean, torch.eye(len(mean), device=mean.device))
        centred = descriptors - mean
        return cls(mean, torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -dimensions:].float())


@dataclass(frozen=True)
class Pose(Batch):
    """Takes z to turn * z + shift. The fields are complex, and of any one shape."""

    turn: Tensor
    shift: Tensor

    def apply(self, points: Tensor) -> Tensor:
        """Points (..., N), where the pose has shape (...)."""
        return self.turn[..., None] * points + self.shift[..., None]

    def undo(self, points: Tensor) -> Tensor:
        return (points - self.shift[..., None]) / self.turn[..., None]


def square(z: Tensor) -> Tensor:
    """|z|², without the slow square root of `abs`."""
    return torch.addcmul(z.real * z.real, z.imag, z.imag)


def mean_of(values: Tensor, weight: Tensor, dim: int = -1) -> Tensor:
    return (values * weight).sum(dim) / weight.sum(dim).clamp(min=TINY)


def median_of(values: Tensor, valid: Tensor, dim: int = 0) -> Tensor:
    """The lower median of the valid values, or 0 where there is none. Complex ones go by x and y apart."""
    if values.is_complex():
        return torch.complex(median_of(values.real, valid, dim), median_of(values.imag, valid, dim))
    return torch.where(valid, values, torch.nan).nanmedian(dim).values.nan_to_num()


def fit_pose(source: Tensor, target: Tensor, weight: Tensor, guess: Tensor, stiffness: float | None) -> Pose:
    """The least-squares similarity between points (..., N).

    Its turn stays near `guess` (...) until the points span more than `stiffness`, and equals it if that is None.
    """
    here, there = mean_of(source, weight), mean_of(target, weight)
    turn = guess
    if stiffness is not None:
        spokes = source - here[..., None]
        product = (spokes.conj() * (target - there[..., None]) * weight).sum(-1)
        turn = (product + stiffness**2 * guess) / ((square(spokes) * weight).sum(-1) + stiffness**2)
    return Pose(turn, there - turn * here)


def corners(half: Tensor) -> Tensor:
    """(..., 4) of rectangles around the origin, whose half width and half height are `half` (...)."""
    return torch.stack([half, half.conj(), -half, -half.conj()], -1)


def bounds(points: Tensor) -> Tensor:
    """(..., 4) The upright box around points (..., N)."""
    return torch.stack([points.real.amin(-1), points.imag.amin(-1), points.real.amax(-1), points.imag.amax(-1)], -1)


def within(points: Tensor, half: Tensor) -> Tensor:
    return (points.real.abs() <= half.real) & (points.imag.abs() <= half.imag)
