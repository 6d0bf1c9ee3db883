"""The kinds of object, each a star graph over parts.

A part is the region of an object whose tokens are nearest to one part word. Tokens are compared less their object's
mean, so a word stands for a head, and not for a yellow bird. Kinds that are alike form a family, and share its words.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.ops.flat import saved
from hstorch.rules.regions.grids import Regions
from hstorch.rules.regions.identity import Identity
from hstorch.runtime.arrays import first_max

NONE = -1  # in an empty slot


@dataclass(frozen=True)
class Sorter:
    """Gives objects their kinds."""

    centres: Tensor = saved("centres")  # (K, D) the kinds' mean tokens, of unit length
    identity: Identity = saved("identity")
    prototypes: Tensor = saved("prototypes")  # (K, D) their mean identities, of unit length

    def __len__(self) -> int:
        return len(self.centres)

    def __call__(self, vectors: Tensor, likeness: float) -> Tensor:
        """(N,) For mean tokens (N, D). K is for one whose cosine with all the centres is under `likeness`."""
        one_off = (vectors @ self.centres.T < likeness).all(1, keepdim=True)
        return torch.cat([self.identity(vectors) @ self.prototypes.T, 4.0 * one_off - 2], 1).argmax(1)


@dataclass(frozen=True)
class Stars:
    """There are K recurring kinds, and the one-offs are kind K. Offsets are in shares of a box's sides."""

    kinds: Sorter = saved("")
    words: Tensor = saved("words")  # (P, d) one for each rule of level 1
    part: Tensor = saved("part")  # (K + 1, S) the rule of level 1 that each slot takes, or NONE
    probability: Tensor = saved("probability")  # (K + 1, S)
    mean: Tensor = saved("mean")  # (K + 1, S, 2)
    covariance: Tensor = saved("covariance")  # (K + 1, S, 2, 2)
    extent: Tensor = saved("extent")  # (P + K + 1,) each rule's usual share of a photo's area

    @property
    def one_off(self) -> int:
        return len(self.kinds)

    def words_of(self, kind: Tensor) -> tuple[Tensor, Tensor]:
        """The words (K, S, d) of kinds (K,), and what `word_affinity` adds for each (K, S): -inf in an empty slot."""
        words = self.words[self.part[kind]]
        return words, (words.square().sum(2) / -2).masked_fill_(self.part[kind] == NONE, -torch.inf)

    def slots(self, kind: Tensor, regions: Regions, projected: Tensor) -> Tensor:
        """(T,) The part that suits each token of regions of those kinds (K,), from projected tokens (B, R, C, d)."""
        centred = projected.flatten(0, 2)[regions.token] - regions.means(projected)[regions.region]
        part = self.part[kind[regions.region]]
        affinity = word_affinity(centred, self.words).gather(1, part.clamp(min=0))
        return first_max(affinity.masked_fill_(part == NONE, -torch.inf))

    def absence_cost(self, kind: Tensor) -> Tensor:
        """(K,) Minus the sum of log(1 - p)."""
        return -(-self.probability[kind]).log1p().sum(1)

    def gains(self, kind: Tensor, offsets: Tensor) -> Tensor:
        """(K, S) log(p / (1 - p)) + log N(offset), for the parts of kinds (K,) at `offsets` (K, S, 2)."""
        return self.probability[kind].logit() + log_normal(offsets - self.mean[kind], self.covariance[kind])


def word_affinity(centred: Tensor, words: Tensor) -> Tensor:
    """(..., P) Highest for the nearest of words (P, d) to the direction of each token (..., d)."""
    return F.normalize(centred, dim=-1) @ words.T - words.square().sum(1) / 2


def log_normal(offset: Tensor, covariance: Tensor) -> Tensor:
    """(...,) The log density of offsets (..., 2) from the mean, under covariances (..., 2, 2)."""
    (x, y), xx, xy, yy = offset.unbind(-1), covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    determinant = xx * yy - xy * xy
    return -0.5 * ((yy * x * x - 2 * xy * x * y + xx * y * y) / determinant + determinant.log()) - math.log(math.tau)
