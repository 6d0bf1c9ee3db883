"""The kinds of object, each a star graph over parts.

A part is the region of an object whose tokens are nearest to one part word. Tokens are compared less their object's
mean, so a word stands for a head, and not for a yellow bird. Kinds that are alike form a family, and share its words.
"""

import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved

NONE = -1  # in an empty slot


@dataclass(frozen=True)
class Stars:
    """There are K recurring kinds, and the one-offs are kind K. Offsets are in shares of a box's sides."""

    centres: Tensor = saved("centres")  # (K, D) of unit length
    words: Tensor = saved("words")  # (P, d) one for each rule of level 1
    part: Tensor = saved("part")  # (K + 1, S) the rule of level 1 that each slot takes, or NONE
    probability: Tensor = saved("probability")  # (K + 1, S)
    mean: Tensor = saved("mean")  # (K + 1, S, 2)
    covariance: Tensor = saved("covariance")  # (K + 1, S, 2, 2)
    extent: Tensor = saved("extent")  # (P + K + 1,) each rule's usual share of a photo's area

    @property
    def one_off(self) -> int:
        return len(self.centres)

    def kinds(self, vectors: Tensor, likeness: float) -> Tensor:
        """(N,) For the vectors of objects (N, D)."""
        return nearest_kind(vectors, self.centres, likeness)

    def affinity(self, kind: int, centred: Tensor) -> Tensor:
        """(..., slots) How well projected tokens less their object's mean (..., d) suit each of a kind's parts."""
        return word_affinity(centred, self.words[self.part[kind][self.part[kind] != NONE]])

    def absence_cost(self, kind: int) -> float:
        """Minus the sum of log(1 - p)."""
        return -float((-self.probability[kind]).log1p().sum())

    def gains(self, kind: int, slots: Tensor, offsets: Tensor) -> Tensor:
        """(n,) log(p / (1 - p)) + log N(offset), for parts in `slots` (n,) at `offsets` (n, 2)."""
        mean, covariance = self.mean[kind, slots], self.covariance[kind, slots]
        return self.probability[kind, slots].logit() + log_normal(offsets - mean, covariance)


def nearest_kind(vectors: Tensor, centres: Tensor, likeness: float) -> Tensor:
    """(N,) For vectors (N, D) among centres (K, D); K for one whose cosine with all of them is under `likeness`."""
    return F.pad(vectors @ centres.T, (0, 1), value=likeness).argmax(1)


def word_affinity(centred: Tensor, words: Tensor) -> Tensor:
    """(..., P) Highest for the nearest of words (P, d) to the direction of each token (..., d)."""
    return F.normalize(centred, dim=-1) @ words.T - words.square().sum(1) / 2


def log_normal(offset: Tensor, covariance: Tensor) -> Tensor:
    """(...,) The log density of offsets (..., 2) from the mean, under covariances (..., 2, 2)."""
    (x, y), xx, xy, yy = offset.unbind(-1), covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    determinant = xx * yy - xy * xy
    return -0.5 * ((yy * x * x - 2 * xy * x * y + xx * y * y) / determinant + determinant.log()) - math.log(math.tau)
