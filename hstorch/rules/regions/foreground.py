"""Things against stuff: a linear probe on the tokens, whose outline then follows the photo's colours."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.constants import constant
from hstorch.ops.flat import saved
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.rules.regions.grids import Grids
from hstorch.runtime.arrays import first_max

COLOURS = 32  # in a photo's palette
REACH = 3.0  # tokens: the deviation of the window in which colours are counted
PRIOR_CELLS = 8  # added to each side's counts, so that a colour seen a few times says little
SURE = 1.5  # the most log-odds that the probe may put against the colours; twice this, to keep a token out
ROUNDS = 3
MOST_KIN = 2048
KINSHIP = 0.1  # of cosine: a token that is this much less alike counts 1/e as much
STEPS = 2**16  # to which weights are rounded, so that their sums are exact in any order


@dataclass(frozen=True)
class Foreground:
    weight: Tensor = saved("weight")  # (D,)
    bias: Tensor = saved("bias")  # ()

    def __call__(self, grids: Grids) -> Tensor:
        """(B, FINE * R, FINE * C) The probability of an object."""
        return refined(self.logits(grids.tokens), grids)

    def logits(self, tokens: Tensor) -> Tensor:
        """(...,) The log-odds that each of tokens (..., D) lies on an object."""
        return tokens.float() @ self.weight + self.bias

    def fine(self, grid: Grid) -> Tensor:
        """(FINE * rows, FINE * columns) For one photo."""
        return self(Grids.stack([grid], self.weight.device))[0]


def smoothed(logits: Tensor, tokens: Tensor, grids: Grids) -> Tensor:
    """(B, R, C) Each log-odds as the mean over the photo's tokens (B, R, C, D) that are like its own."""
    unit = F.normalize(tokens.flatten(1, 2), dim=2)
    kin, there = grids.every(-(-max(rows * columns for rows, columns in grids.shapes) // MOST_KIN))
    keys, theirs = unit.take_along_dim(kin[..., None], 1).mT / KINSHIP, logits.flatten(1).gather(1, kin)[..., None]
    barred = there.float().log()[:, None]
    return torch.cat([barred.baddbmm(some, keys).softmax(2) @ theirs for some in unit.split(1024, 1)], 1).view_as(
        logits
    )


def per_token(fine: Tensor) -> Tensor:
    """(..., rows, columns) The mean of a fine map in each token."""
    return F.avg_pool2d(fine[None].float(), FINE)[0]


def local_mean(values: Tensor, valid: Tensor) -> Tensor:
    """Of maps (B, K, h, w), over the `valid` (B, 1, h, w) among the 3 by 3 cells around each."""
    sums = F.pad(torch.cat([values * valid, valid], 1), (1, 1, 1, 1))
    sums = sums[:, :, :-2] + sums[:, :, 1:-1] + sums[:, :, 2:]  # pooling takes a CPU five times as long
    sums = sums[..., :-2] + sums[..., 1:-1] + sums[..., 2:]
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)


def refined(logits: Tensor, grids: Grids) -> Tensor:
    """(B, h, w) The probability of an object, from the tokens' log-odds (B, R, C) and the colours. 0 in the padding.

    Tokens just outside an object resemble it, but their colours don't. As in GrabCut, each side has a histogram of
    colours; these are local, since an object may match the background elsewhere. Smoothing would lose thin limbs.
    """
    (count, rows, columns), device, valid = logits.shape, logits.device, grids.valid(FINE)[:, None].float()
    key = _token_of_cells(rows, columns, device).add(_palette_index(grids), alpha=rows * columns)
    down, across = _window(rows, device), _window(columns, device)

    def counts(weight: Tensor) -> Tensor:
        whole = (weight * valid * STEPS).round_().flatten(1)
        own = whole.new_zeros(count, COLOURS * rows * columns).scatter_add_(1, key, whole)
        return down @ own.view(count, COLOURS, rows, columns) @ across / STEPS

    both = grids.extended(torch.stack([logits.clamp(-2 * SURE, SURE), logits.sigmoid()], 1))
    unary, probability = F.interpolate(both, scale_factor=FINE, mode="bilinear").split(1, 1)
    total = counts(valid)
    prior = PRIOR_CELLS * total / total.sum(1, keepdim=True).clamp(min=1e-6) + 1e-3
    for _ in range(ROUNDS):
        inside = counts(probability)
        sides = torch.stack([inside, (total - inside).clamp_(min=0)]) + prior
        of_object, of_background = sides / sides.sum(2, keepdim=True)
        evidence = (of_object / of_background).flatten(1).gather(1, key).log_().view_as(valid)
        probability = (unary + local_mean(evidence, valid)).sigmoid()
    return (probability * valid)[:, 0]


@constant
def _token_of_cells(rows: int, columns: int, device: torch.device) -> Tensor:
    """(FINE² * rows * columns,)"""
    y, x = (torch.arange(FINE * side, device=device) // FINE for side in (rows, columns))
    return (y[:, None] * columns + x).flatten()


@constant
def _window(length: int, device: torch.device) -> Tensor:
    steps = torch.arange(length, device=device)
    weights = (-0.5 * ((steps[:, None] - steps) / REACH).square()).exp()
    return weights * (weights > 1e-12)  # subnormal numbers slow a matrix product tenfold


def _palette_index(grids: Grids) -> Tensor:
    """(B, h * w) By a few rounds of k-means, from colours at even steps of brightness."""
    points, (index, there) = F.pad(grids.colours.flatten(1, 2).float(), (0, 1), value=1), grids.every(7, FINE)
    sample = points.take_along_dim(index[..., None], 1) * there[..., None]
    steps = ((torch.arange(COLOURS, device=grids.device) + 0.5) * there.sum(1, keepdim=True) / COLOURS).long()
    order = sample.sum(2).masked_fill_(~there, torch.inf).argsort(dim=1, stable=True)
    centres = sample.take_along_dim(order.gather(1, steps)[..., None], 1)[..., :3]

    def nearest(some: Tensor) -> Tensor:
        return first_max(some @ torch.cat([centres, centres.square().sum(2, keepdim=True) / -2], 2).mT)

    for _ in range(4):
        sums = sample.new_zeros(len(sample), COLOURS, 4)
        totals, members = sums.scatter_add_(1, nearest(sample)[..., None].expand_as(sample), sample).split([3, 1], 2)
        centres = torch.where(members > 0, totals / members, centres)
    return nearest(points)
