"""Things against stuff: a linear probe on the tokens, whose outline then follows the photo's colours."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.ops.selection import spread_out
from hstorch.rules.regions.grid import FINE, Grid
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

COLOURS = 32  # in a photo's palette
REACH = 3.0  # tokens: the deviation of the window in which colours are counted
PRIOR_CELLS = 8  # added to each side's counts, so that a colour seen a few times says little
SURE = 1.5  # the most log-odds that the probe may put against the colours; twice this, to keep a token out
ROUNDS = 3
MOST_KIN = 2048
KINSHIP = 0.1  # of cosine: a token that is this much less alike counts 1/e as much


@dataclass(frozen=True)
class Foreground:
    weight: Tensor = saved("weight")  # (D,)
    bias: Tensor = saved("bias")  # ()

    def logits(self, tokens: Tensor) -> Tensor:
        """(...,) The log-odds that each of tokens (..., D) lies on an object."""
        return tokens.float() @ self.weight + self.bias

    def fine(self, grid: Grid) -> Tensor:
        """(FINE * rows, FINE * columns) The probability of an object."""
        return refined(self.logits(grid.tokens), grid.colours)


def smoothed(logits: Tensor, tokens: Tensor) -> Tensor:
    """(rows, columns) Each log-odds as the mean over the photo's tokens (rows, columns, D) that are like its own."""
    unit = F.normalize(tokens.flatten(0, 1))
    kin = spread_out(len(unit), MOST_KIN, CPU)
    means = [(some @ unit[kin].T / KINSHIP).softmax(1) @ logits.flatten()[kin] for some in unit.split(1024)]
    return torch.cat(means).view_as(logits)


def per_token(fine: Tensor) -> Tensor:
    """(rows, columns) The mean of a fine map in each token."""
    return F.avg_pool2d(fine[None].float(), FINE)[0]


def refined(logits: Tensor, colours: Tensor) -> Tensor:
    """(h, w) The probability of an object, from the tokens' log-odds (rows, columns) and colours (h, w, 3).

    Tokens just outside an object resemble it, but their colours don't. As in GrabCut, each side has a histogram of
    colours; these are local, since an object may match the background elsewhere. Smoothing would lose thin limbs.
    """
    rows, columns = logits.shape
    y, x = (torch.arange(side, device=CPU) // FINE for side in colours.shape[:2])
    key = (_palette_index(colours) * rows + y[:, None]) * columns + x
    down, across = _window(rows), _window(columns)

    def counts(weight: Tensor) -> Tensor:
        own = weight.new_zeros(COLOURS * rows * columns).index_add_(0, key.flatten(), weight.flatten())
        return down @ own.view(COLOURS, rows, columns) @ across

    both = torch.stack([logits.clamp(-2 * SURE, SURE), logits.sigmoid()])
    unary, probability = F.interpolate(both[None], scale_factor=FINE, mode="bilinear")[0]
    total = counts(torch.ones_like(probability))
    prior = PRIOR_CELLS * total / total.sum(0) + 1e-3
    for _ in range(ROUNDS):
        inside = counts(probability)
        sides = torch.stack([inside, (total - inside).clamp(min=0)]) + prior
        of_object, of_background = (sides / sides.sum(1, keepdim=True)).log()
        evidence = (of_object - of_background).flatten()[key]
        probability = (unary + F.avg_pool2d(evidence[None], 3, 1, 1, count_include_pad=False)[0]).sigmoid()
    return probability


def _window(length: int) -> Tensor:
    steps = torch.arange(length, device=CPU)
    return (-0.5 * ((steps[:, None] - steps) / REACH).square()).exp()


def _palette_index(colours: Tensor) -> Tensor:
    """(h, w) By a few rounds of k-means, from colours at even steps of brightness."""
    points = colours.flatten(0, 1).float()
    sample = points[:: 7 if len(points) > 7 * COLOURS else 1]
    steps = ((torch.arange(COLOURS, device=CPU) + 0.5) * len(sample) / COLOURS).long()
    centres = sample[sample.sum(1).argsort(stable=True)[steps]]
    for _ in range(4):
        index = _nearest(sample, centres)
        members = index.bincount(minlength=COLOURS)[:, None]
        centres = torch.where(members > 0, torch.zeros_like(centres).index_add_(0, index, sample) / members, centres)
    return _nearest(points, centres).view(colours.shape[:2])


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    """(N,) Over so few centres, NumPy's argmax is several times as fast as torch's."""
    return to_torch(to_numpy(torch.addmm(centres.square().sum(1) / -2, points, centres.T)).argmax(1), CPU)
