"""Near-duplicate images, such as the frames of a burst. Rules would learn them by heart, backdrop and all."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.rules.nodes import Nodes

CELLS = 8
BUCKETS = 2048
ROWS_AT_ONCE = 1024
PEERS, PEER_SHARE = 30, 1 / 8  # the neighbour of this rank shows how alike mere images of one kind are
MAX_SHARE = 0.25  # a collection with more repeats than this is about the things that it repeats


def originals(words: Nodes, likeness: float) -> Tensor:
    """(B,) The earlier image that each one (B, N) nearly repeats, with the same words in the same places, or -1.

    `likeness` runs from 0, for an image's peers, to 1, for the image itself, which marks nothing.
    """
    sketch = _sketch(words)
    order, found = torch.arange(len(sketch), device=sketch.device), []
    peers = min(PEERS, 1 + int(PEER_SHARE * len(sketch)))
    for rows in order.split(ROWS_AT_ONCE):
        similarity = sketch[rows] @ sketch.T
        usual = similarity.topk(peers).values[:, -1]
        nearest, earlier = (similarity * (order < rows[:, None])).clamp(max=1).max(1)
        # Among exact copies, the difference is rounding alone.
        found.append(earlier.where((nearest - usual > likeness * (1 - usual)) & (usual < 0.99), -1))
    original = torch.cat(found)
    return original.where((original >= 0).float().mean() <= MAX_SHARE, -1)


def _sketch(words: Nodes) -> Tensor:
    """(B, BUCKETS) A count sketch of the pairs of word and cell, of unit length."""
    column, row = (words.xy * CELLS).long().clamp(0, CELLS - 1).unbind(2)
    key = ((words.symbol * CELLS + row) * CELLS + column) * 2654435761 >> 12  # Knuth's multiplicative hash
    sign = (key // BUCKETS % 2 * 2 - 1) * words.valid
    return F.normalize(words.gain.new_zeros(len(words), BUCKETS).scatter_add_(1, key % BUCKETS, sign.float()))
