"""The background rule for words: how many of each to expect at a place and size, if nothing is arranged."""

import math

import torch
from torch import Tensor

from hstorch.rules.grammar import NONE
from hstorch.rules.nodes import Nodes
from hstorch.settings.rules import RuleSettings

LOG_SIZES = (-8.0, 1.0)  # from a pixel of a very large image to more than all of it


def with_background(words: Nodes, word_share: Tensor, sized: bool, settings: RuleSettings) -> Nodes:
    """The words with their background density. `word_share` (W,) is from training."""
    valid, index = words.symbol != NONE, words.symbol.clamp(min=0)
    share, points = word_share[index], valid.sum(1, keepdim=True).clamp(min=1)
    if settings.background == "share":
        density = share / (1 - share).clamp(min=1e-6)
    else:
        # A texture repeats its words, so the image's own counts matter as much as the collection's.
        counts = index.new_zeros(len(index), len(word_share)).scatter_add_(1, index, valid.long())
        own_share = counts.gather(1, index) / points
        density = share.lerp(own_share, settings.own_share) * point_density(words.xy, valid, settings.density_radius)
    if sized:
        density = density * size_density(words.log_size, valid, settings.size_sigma) / points
    log_density = torch.where(valid, density.log(), 0.0)
    return Nodes(words.symbol, words.xy, words.log_size, log_density, torch.zeros_like(share))


def point_density(xy: Tensor, valid: Tensor, radius: float) -> Tensor:
    """(B, N) A Gaussian kernel estimate of the points per unit area around each point."""
    across, down = (_profile(axis, valid, 0, 1, radius) for axis in xy.unbind(2))
    return ((down @ (down.mT @ across)) * across).sum(2)


def size_density(log_size: Tensor, valid: Tensor, sigma: float) -> Tensor:
    """(B, N) Likewise, the points per unit of log size."""
    profile = _profile(log_size.clamp(*LOG_SIZES), valid, *LOG_SIZES, sigma)
    return (profile * profile.sum(1, keepdim=True)).sum(2)


def _profile(values: Tensor, valid: Tensor, low: float, high: float, sigma: float) -> Tensor:
    """(B, N, G) The dot product of two rows is the Gaussian density at the distance between their values.

    The kernel is the convolution of two narrower ones, so an estimate is a spread onto a grid and a read back from it,
    at a cost linear in N.
    """
    step = 0.75 * sigma
    centres = torch.arange(low - 2 * sigma, high + 2 * sigma + step, step, device=values.device)
    exponent = (values[..., None] - centres).div_(sigma).square_().clamp_(max=30)  # subnormal tails are slow
    return exponent.neg_().exp_().mul_(valid[..., None] * math.sqrt(step / (math.pi * sigma**2)))
