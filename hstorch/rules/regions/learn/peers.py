"""Compares each object with those that look like it, so that a kind of an awkward shape is not outvoted."""

from collections.abc import Iterator

import torch
from torch import Tensor

MAX_PEERS = 2000


def mean_of_peers(values: Tensor, vectors: Tensor, likeness: float) -> Tensor:
    """(N,) The mean of values (N,) over each object and its peers, by their unit vectors (N, D)."""
    means = [
        ((alike * theirs).sum(1) + own) / (alike.sum(1) + 1) for own, theirs, alike in _peers(values, vectors, likeness)
    ]
    return torch.cat(means)


def rank_among_peers(values: Tensor, vectors: Tensor, likeness: float) -> Tensor:
    """(N,) The share of each object and its peers whose values (N,) are no higher than its own."""
    return torch.cat(
        [
            ((alike & (theirs <= own[:, None])).sum(1) + 1) / (alike.sum(1) + 1)
            for own, theirs, alike in _peers(values, vectors, likeness)
        ]
    )


def _peers(values: Tensor, vectors: Tensor, likeness: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For some objects at a time: their values (n,), those of an even sample (M,), and which are alike (n, M)."""
    step = -(-len(values) // MAX_PEERS)
    for own, some in zip(values.split(1024), vectors.split(1024), strict=True):
        yield own, values[::step], some @ vectors[::step].T >= likeness
