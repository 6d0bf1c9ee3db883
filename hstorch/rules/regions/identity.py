"""What tells one thing from another, at any angle, in any light and on any ground."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.patches import lab_of
from hstorch.ops.flat import saved
from hstorch.rules.regions.grid import FINE
from hstorch.rules.regions.grids import Grids

COLOUR = 0.7  # its weight beside the tokens
LEVELS, HUES = 4, 7  # bins of the lightness, and of each colour difference
VIVID = 0.45  # the colour difference of the last bin


@dataclass(frozen=True)
class Identity:
    """Within-class covariance normalisation, where a class is one object and its copies in other settings."""

    mean: Tensor = saved("mean")  # (D,)
    matrix: Tensor = saved("matrix")  # (D, D)
    colour: Tensor = saved("colour")  # (bins,) their weights in an object's vector; none in format 2

    @classmethod
    def learn(cls, vectors: Tensor, changes: Tensor) -> Self:
        """From objects' mean tokens (N, D), and how those of some changed (M, D) as they were pasted elsewhere."""
        values, axes = torch.linalg.eigh((changes.T @ changes).double())
        damping = (1 + values.clamp(min=0) / values.mean().clamp(min=1e-12)).rsqrt()
        # A few objects have a mean that is much like each of them, so it is shrunk.
        mean, colour = vectors.sum(0) / (len(vectors) + 1), vectors.new_full((LEVELS * HUES**2,), COLOUR)
        return cls(mean, ((axes * damping) @ axes.T).float(), colour)

    def __call__(self, vectors: Tensor) -> Tensor:
        """(N, D) Of unit length, for mean tokens (N, D)."""
        return F.normalize((vectors - self.mean) @ self.matrix)

    def vectors(self, means: Tensor, colours: Tensor) -> Tensor:
        """(N, D + bins) Of unit length. The tokens know little of colour, which often tells one make from another."""
        roots = F.normalize(colours, p=1).sqrt()[:, : len(self.colour)]
        return F.normalize(torch.cat([self(means), self.colour * roots], 1))


def colour_histograms(grids: Grids, token: Tensor) -> Tensor:
    """(T, bins) Soft ones in CIELAB, for tokens of the flat batch. Faint colours have finer bins."""
    photos, rows, columns = grids.attention.shape
    cells = grids.colours.view(photos * rows, FINE, columns, FINE, 3)[token // columns, :, token % columns]
    lightness, chroma = lab_of(cells.flatten(1, 2) / 255).split([1, 2], 2)
    a, b = _binned(chroma.sign() * (chroma.abs() / VIVID).clamp(max=1).sqrt(), -1, 1, HUES).unbind(2)
    return ((a[..., None] * b[:, :, None]).flatten(2).mT @ _binned(lightness[..., 0], 0.1, 0.9, LEVELS)).flatten(1)


def _binned(values: Tensor, low: float, high: float, bins: int) -> Tensor:
    """(..., bins)"""
    steps = (values[..., None] - low) * ((bins - 1) / (high - low)) - torch.arange(bins, device=values.device)
    return (steps.square() / -0.72).exp()
