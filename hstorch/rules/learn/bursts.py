"""Near-duplicate images, such as the frames of a burst. Rules would learn them by heart, backdrop and all."""

import torch.nn.functional as F
from torch import Tensor

from hstorch.ops import repeats
from hstorch.rules.nodes import Nodes

CELLS = 8
BUCKETS = 2048
PEERS, PEER_SHARE = 30, 1 / 8  # the neighbour of this rank shows how alike mere images of one kind are
MAX_SHARE = 0.25  # a collection with more repeats than this is about the things that it repeats


def originals(words: Nodes, likeness: float) -> Tensor:
    """(B,) The earlier image that each one (B, N) nearly repeats, with the same words in the same places, or -1.

    `likeness` runs from 0, for an image's peers, to 1, for the image itself, which marks nothing.
    """
    sketches = [_sketch(words)]
    usual = repeats.peer_likeness(sketches, min(PEERS, 1 + int(PEER_SHARE * len(words))))
    original = repeats.originals(sketches, usual, likeness).where(usual < 0.99, -1)  # copies differ by rounding alone
    return original.where((original >= 0).float().mean() <= MAX_SHARE, -1)


def _sketch(words: Nodes) -> Tensor:
    """(B, BUCKETS) A count sketch of the pairs of word and cell, of unit length."""
    column, row = (words.xy * CELLS).long().clamp(0, CELLS - 1).unbind(2)
    key = ((words.symbol * CELLS + row) * CELLS + column) * 2654435761 >> 12  # Knuth's multiplicative hash
    sign = (key // BUCKETS % 2 * 2 - 1) * words.valid
    return F.normalize(words.gain.new_zeros(len(words), BUCKETS).scatter_add_(1, key % BUCKETS, sign.float()))
