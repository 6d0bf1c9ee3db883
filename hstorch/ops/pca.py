"""Principal component analysis."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.flat import saved


@dataclass(frozen=True)
class Projection(Batch):
    mean: Tensor = saved("mean")  # (D,)
    axes: Tensor = saved("axes")  # (D, d) the least variance first

    @classmethod
    def fit(cls, rows: Tensor, dimensions: int) -> Self:
        """Onto the leading principal axes of rows (N, D)."""
        mean = rows.mean(0)
        centred = rows - mean
        axes = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -dimensions:]
        return cls(mean, with_fixed_signs(axes.float()))

    def __call__(self, rows: Tensor) -> Tensor:
        """(..., d) from (..., D)."""
        return (rows - self.mean) @ self.axes


def with_fixed_signs(vectors: Tensor) -> Tensor:
    """Columns (D, d) that all lean the same way, since each solver gives its eigenvectors signs of its own.

    They lean towards a vector with no pattern. The usual rule, by the largest entry, ties for an antisymmetric axis.
    """
    towards = torch.arange(1, 1 + len(vectors), device=vectors.device).double().square().sin().to(vectors.dtype)
    return torch.where(towards @ vectors < 0, -vectors, vectors)
