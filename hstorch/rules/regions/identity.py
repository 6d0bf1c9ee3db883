"""What tells one thing from another, at any angle, in any light and on any ground."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved


@dataclass(frozen=True)
class Identity:
    """Within-class covariance normalisation, where a class is one object and its copies in other settings."""

    mean: Tensor = saved("mean")  # (D,)
    matrix: Tensor = saved("matrix")  # (D, D)

    @classmethod
    def learn(cls, vectors: Tensor, changes: Tensor) -> Self:
        """From objects' mean tokens (N, D), and how those of some changed (M, D) as they were pasted elsewhere."""
        values, axes = torch.linalg.eigh((changes.T @ changes).double())
        damping = (1 + values.clamp(min=0) / values.mean().clamp(min=1e-12)).rsqrt()
        # A few objects have a mean that is much like each of them, so it is shrunk.
        return cls(vectors.sum(0) / (len(vectors) + 1), ((axes * damping) @ axes.T).float())

    def __call__(self, vectors: Tensor) -> Tensor:
        """(N, D) Of unit length, for mean tokens (N, D)."""
        return F.normalize((vectors - self.mean) @ self.matrix)
