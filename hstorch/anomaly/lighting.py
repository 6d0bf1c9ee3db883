"""Takes out a change of light: a smooth gain, a tint and a contrast, by iteratively reweighted least squares (IRLS)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.constants import values_on
from hstorch.ops.statistics import median_of

BLACK = 0.06  # added before logarithms, since noise rules the darkest pixels
STEPS = 4
BLOCK = 4
STIFFNESS = (1e-3, 0.05, 0.05, 0.1, 0.1, 0.1, 2.0)  # of the gain's six terms, and of the contrast
# The most that is put down to the light, as logarithms. A small object gets less, or it could change colour unnoticed.
BACKDROP_GAIN, BACKDROP_TINT = 1.2, 0.4
OBJECT_GAIN, OBJECT_TINT = 0.7, 0.15
MOST_CONTRAST = 0.35


def smooth_basis(points: Tensor) -> Tensor:
    """(6, ...) The polynomials up to degree 2."""
    x, y = points.real, points.imag
    return torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])


def weighted_fit(terms: Tensor, values: Tensor, weight: Tensor, ridge: Tensor) -> Tensor:
    """(B, 1, K) Ridge regression of values (B, 1, N) on terms (B, K, N), with weights (B, 1, N) and a ridge (K, K)."""
    weighted = terms * weight
    gram, moments = torch.baddbmm(ridge, weighted, terms.mT), torch.bmm(values, weighted.mT)
    solution: Tensor = torch.linalg.solve_ex(gram, moments, left=False)[0]
    return solution


class _Light(NamedTuple):
    """In logarithms."""

    gain: Tensor  # (B, 1, 6)
    tint: Tensor  # (B, 3, 1)
    contrast: Tensor  # (B, 1, 1)
    level: Tensor  # (B, 1, 1) the grey that the contrast leaves as it is


class Lighting:
    """Brings pixels (B, 3, h, w) into the light of a reference (3, h, w), whose `points` (h, w) lie within 1 of 0."""

    def __init__(self, reference: Tensor, points: Tensor, backdrop: bool) -> None:
        basis = smooth_basis(2 * points)
        self.basis, self.block_basis = basis.flatten(1), F.avg_pool2d(basis, BLOCK).flatten(1)
        self.logs = _logs(F.avg_pool2d(reference, BLOCK))
        self.ridge = values_on(STIFFNESS, reference.device, reference.dtype).diag()
        self.most_gain, self.most_tint = (BACKDROP_GAIN, BACKDROP_TINT) if backdrop else (OBJECT_GAIN, OBJECT_TINT)

    def relit(self, pixels: Tensor, usable: Tensor) -> tuple[Tensor, Tensor]:
        """The pixels, and what white would become. Only those that are `usable` (B, h, w) tell the light."""
        light, logs = self._fit(pixels, usable)[0], _logs(pixels)
        gain = self._gain(light, self.basis)
        lit = logs.addcmul_(light.contrast, logs.mean(1, keepdim=True)).add_(gain).exp_().sub_(BLACK)
        return lit.view(pixels.shape), gain.exp_().mul_(1 + BLACK).sub_(BLACK).view(pixels.shape)

    def block_gain(self, pixels: Tensor, usable: Tensor) -> Tensor:
        """(B, h / BLOCK, w / BLOCK) The factor by which relighting would change each block's grey, above BLACK."""
        light, logs = self._fit(pixels, usable)
        lit = logs.addcmul(light.contrast, logs.mean(1, keepdim=True)).add_(self._gain(light, self.block_basis))
        return (lit.exp_().sum(1) / logs.exp_().sum(1)).view(len(pixels), pixels.shape[2] // BLOCK, -1)

    def _gain(self, light: _Light, basis: Tensor) -> Tensor:
        """(B, 3, N)"""
        offset = light.tint.addcmul(light.contrast, light.level, value=-1)
        return (light.gain @ basis).clamp_(-self.most_gain, self.most_gain) + offset

    def _fit(self, pixels: Tensor, usable: Tensor) -> tuple[_Light, Tensor]:
        """With the logarithms (B, 3, N) of the blocks."""
        found, masks = _logs(F.avg_pool2d(pixels, BLOCK)), torch.stack([usable & (pixels.amax(1) < 0.99), usable], 1)
        unclipped, shown = F.avg_pool2d(masks.float(), BLOCK).flatten(2).chunk(2, 1)
        valid = (unclipped > 0.7) + 0.01 * (shown == 1)
        grey, change = found.mean(1, keepdim=True), self.logs - found
        level = _mean(grey, valid)
        terms = torch.cat([self.block_basis.expand(len(pixels), -1, -1), grey - level], 1)
        error, overall = change - median_of(change, valid > 0, 2)[..., None], change.mean(1, keepdim=True)
        for step in range(STEPS):
            weight = valid / error.square_().mean(1, keepdim=True).div_((0.3 * 0.6**step) ** 2).add_(1).square_()
            fit = weighted_fit(terms, overall, weight, self.ridge)
            error = change - torch.bmm(fit, terms)
            error -= (tint := _mean(error, weight))
        gain, contrast = fit.split(6, 2)
        tint, contrast = tint.clamp(-self.most_tint, self.most_tint), contrast.clamp(-MOST_CONTRAST, MOST_CONTRAST)
        return _Light(gain, tint, contrast, level), found


def _logs(pixels: Tensor) -> Tensor:
    return (pixels + BLACK).log_().flatten(-2)


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    """(B, C, 1) Of values (B, C, N), with weights (B, 1, N)."""
    return torch.bmm(values, weight.mT) / weight.sum(2, keepdim=True).clamp_(min=1e-3)
