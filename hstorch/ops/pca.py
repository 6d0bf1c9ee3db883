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
        return cls(mean, torch.linalg.eigh((centred.T @ centred).double()).eigenvectors[:, -dimensions:].float())

    def __call__(self, rows: Tensor) -> Tensor:
        """(..., d) from (..., D)."""
        return (rows - self.mean) @ self.axes
