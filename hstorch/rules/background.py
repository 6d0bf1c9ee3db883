"""The background rule for words: how many of each to expect per unit area, if nothing is arranged."""

import math

import torch
from torch import Tensor

from hstorch.rules.grammar import NONE
from hstorch.rules.nodes import Nodes
from hstorch.settings.rules import RuleSettings

import os
OWN=float(os.environ.get('OWN',1))

def word_nodes(word: Tensor, xy: Tensor, word_share: Tensor, settings: RuleSettings) -> Nodes:
    """Words (B, N) at positions (B, N, 2), with their background density. `word_share` (W,) is from training."""
    valid = word != NONE
    index = word.clamp(min=0)
    share = word_share[index]
    if settings.background == "share":
        density = share / (1 - share).clamp(min=1e-6)
    else:
        # A texture repeats its words, so the image's own counts matter as much as the collection's.
        counts = index.new_zeros(len(word), len(word_share)).scatter_add_(1, index, valid.long())
        own_share = counts.gather(1, index) / valid.sum(1, keepdim=True).clamp(min=1)
        density = (OWN*own_share + (1-OWN)*share) * point_density(xy, valid, settings.density_radius)
    return Nodes(word, xy, torch.where(valid, density.log(), 0.0), torch.zeros_like(share))


def point_density(xy: Tensor, valid: Tensor, radius: float) -> Tensor:
    """(B, N) A Gaussian kernel estimate of the points per unit area around each point.

    The kernel is the convolution of two narrower ones, so it is a spread onto a grid and a read back from it, at a
    cost linear in N.
    """
    step = radius / 2
    centres = torch.arange(-3 * radius, 1 + 3 * radius, step, device=xy.device)
    profile = torch.exp(-(((xy[..., None] - centres) / radius) ** 2)) * valid[..., None, None]  # (B, N, 2, G)
    across, down = profile.unbind(2)
    grid = down.transpose(1, 2) @ across
    return ((down @ grid) * across).sum(2) * (step / (math.pi * radius**2)) ** 2
