"""Copies of one picture, and the frames of a burst. They would make a one-off look like a kind."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops import repeats
from hstorch.rules.learn.bursts import MAX_SHARE
from hstorch.rules.regions.grid import Grid

THUMBNAIL = 16
PEERS = 0.9  # different photos of one kind seldom reach this in both their class tokens and their thumbnails


def signatures(grids: Sequence[Grid]) -> tuple[Tensor, Tensor]:
    """Class tokens (B, D) and centred thumbnails (B, 3 THUMBNAIL²), of unit length."""
    small = torch.stack([F.adaptive_avg_pool2d(grid.colours.permute(2, 0, 1).float(), THUMBNAIL) for grid in grids])
    thumbnails = F.normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))
    return torch.stack([grid.class_token for grid in grids]), thumbnails


def originals(class_tokens: Tensor, thumbnails: Tensor, likeness: float) -> Tensor:
    """(B,) The earlier photo that each one repeats, or -1. `likeness` runs from 0, for peers, to 1, for none."""
    original = repeats.originals([class_tokens, thumbnails], PEERS, likeness)
    return original.where((original >= 0).float().mean() <= MAX_SHARE, -1)
