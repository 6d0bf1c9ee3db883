"""Takes out a change of light: a smooth gain, a tint and a contrast, by iteratively reweighted least squares (IRLS)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.constants import values_on
from hstorch.ops.statistics import median_of

BLACK = 0.06  # added before logarithms, since noise rules the darkest pixels
STEPS = 4
BLOCK = 4
# The most that is put down to the light, as logarithms. A small object gets less, or it could change colour unnoticed.
BACKDROP_GAIN, BACKDROP_TINT = 1.2, 0.4
OBJECT_GAIN, OBJECT_TINT = 0.7, 0.15


def smooth_basis(points: Tensor) -> Tensor:
    """(..., 6) The polynomials up to degree 2."""
    x, y = points.real, points.imag
    return torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y], -1)


def weighted_fit(terms: Tensor, values: Tensor, weight: Tensor, stiffness: Tensor) -> Tensor:
    """(B, K) Ridge regression of values (B, N) on terms (N, K) or (B, N, K)."""
    weighted = (terms * weight[..., None]).mT
    solution: Tensor = torch.linalg.solve_ex(weighted @ terms + stiffness.diag(), weighted @ values[..., None])[0]
    return solution[..., 0]


def relight(
    pixels: Tensor, reference: Tensor, usable: Tensor, points: Tensor, backdrop: Tensor
) -> tuple[Tensor, Tensor]:
    """Pixels (B, 3, h, w) at `points` (h, w) in the light of the reference, and what white would become."""
    found, known = ((F.avg_pool2d(each, BLOCK) + BLACK).log().flatten(-2) for each in (pixels, reference))
    unclipped = F.avg_pool2d((usable & (pixels.amax(1) < 0.99)).float(), BLOCK).flatten(1)
    valid = (unclipped > 0.7) + 0.01 * (F.avg_pool2d(usable.float(), BLOCK).flatten(1) == 1)
    basis = smooth_basis(2 * points)
    grey, change = found.mean(1), known - found
    level = (grey * valid).sum(1, keepdim=True) / valid.sum(1, keepdim=True).clamp(min=1e-3)
    blocks = F.avg_pool2d(basis.movedim(2, 0), BLOCK).flatten(1).T
    terms = torch.cat([blocks.expand(len(pixels), -1, -1), (grey - level)[..., None]], 2)
    stiffness = values_on((1e-3, 0.05, 0.05, 0.1, 0.1, 0.1, 2.0), pixels.device)
    error = change - median_of(change, valid[:, None] > 0, 2)[..., None]
    for step in range(STEPS):
        weight = valid / (1 + error.square().mean(1) / (0.3 * 0.6**step) ** 2).square()
        fit = weighted_fit(terms, change.mean(1), weight, stiffness)
        error = change - (terms @ fit[..., None]).mT
        tint = (error * weight[:, None]).sum(2, keepdim=True) / weight.sum(1).clamp(min=1e-3)[:, None, None]
        error = error - tint

    most_gain, most_tint = (
        torch.where(backdrop, BACKDROP_GAIN, OBJECT_GAIN),
        torch.where(backdrop, BACKDROP_TINT, OBJECT_TINT),
    )
    gain = torch.einsum("hwk,bk->bhw", basis, fit[:, :6]).clamp(-most_gain, most_gain)
    gain = gain[:, None] + tint.clamp(-most_tint, most_tint)[..., None]
    contrast, level = fit[:, 6].clamp(-0.35, 0.35).view(-1, 1, 1, 1), level[..., None, None]
    logs = (pixels + BLACK).log()
    lit = (logs + gain + contrast * (logs.mean(1, keepdim=True) - level)).exp() - BLACK
    return lit, (1 + BLACK) * (gain - contrast * level).exp() - BLACK
