"""P-values from a few good scores: conformal ones where the scores reach, and an exponential tail beyond them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

REACH = 1.5  # times the highest score, at most, or the long tail of a few photos would let every fault pass


@dataclass(frozen=True)
class Tail:
    """Of n scores, the k highest exceed the next one, m, by S in all.

    If those excesses are exponential, of whatever mean, a new score exceeds x with a chance of exactly
    (k + 1) / (n + 1) * (1 + (x - m) / S) ** -k. So few scores give a long tail. The chance is never taken to be less
    than the share of the n + 1 that did exceed x.
    """

    scores: NDArray[Any]  # (n, C) for each check, the highest first
    k: int
    total: NDArray[Any]  # (C,) S

    @classmethod
    def fit(cls, scores: NDArray[Any]) -> Self:
        """From scores (n, C), of which the upper half is the tail."""
        scores, k = -np.sort(-scores, 0), len(scores) // 2
        return cls(scores, k, (scores[:k] - scores[k]).sum(0) + 1e-9)

    def chance(self, limits: NDArray[Any]) -> NDArray[Any]:
        """(..., C) That a new score exceeds limits (..., C)."""
        fitted = (self.k + 1) * (1 + (limits - self.scores[self.k]).clip(0) / self.total) ** -self.k
        return np.asarray(np.maximum(fitted, (self.scores > limits[..., None, :]).sum(-2)) / (len(self.scores) + 1))

    def limit(self, chances: NDArray[Any], beyond: int = 0) -> NDArray[Any]:
        """(..., C) The least limits that have those chances (..., C), if so many more scores lie `beyond` all these."""
        count = chances * (len(self.scores) + 1)
        fitted = self.scores[self.k] + self.total * ((count / (self.k + 1)) ** (-1 / max(self.k, 1)) - 1)
        fitted = np.minimum(fitted, REACH * self.scores[0])
        # The j-th highest is exceeded with a chance of j / (n + 1).
        rank, checks = (count - 1 - beyond).clip(0, self.k), range(len(self.total))
        higher, lower = (self.scores[np.minimum(rank.astype(int) + step, self.k), checks] for step in (0, 1))
        return np.asarray(np.maximum(fitted, higher + rank % 1 * (lower - higher)))
