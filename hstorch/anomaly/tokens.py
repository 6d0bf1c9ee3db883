"""Checks on the distances of tokens from the bank. Each is measured against how good photos differ at that spot."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from hstorch.anomaly.bank import FAR, TokenMatches
from hstorch.anomaly.check import MAP_SIDE, Check, Evidence
from hstorch.anomaly.patches import Patches
from hstorch.ops.flat import saved
from hstorch.ops.selection import kth_least
from hstorch.ops.statistics import mean_of

BLUR = 0.6  # tokens
WORST = 5  # tokens that make a photo's score
NEIGHBOURS = 5  # views whose tokens give a match its tolerance
KIN = 4  # views that are taken to be of a photo's own variant
LEAST_DEVIATION = 0.01
RESTLESS = 0.2  # a distance that good photos reach only where they never look alike


class HasMatches(Protocol):
    @property
    def patches(self) -> Patches: ...
    @property
    def matches(self) -> TokenMatches: ...


@dataclass(frozen=True)
class TokenCheck(Check[HasMatches]):
    usual: Tensor = saved("usual")  # (V, N) the distance of each view's own tokens, with that view held out
    rank: int = 1  # a token is compared with its rank-th nearest view, so that fewer can't vouch for it

    @classmethod
    def fit(cls, matches: TokenMatches, rank: int) -> Self:
        """From the matches (V, V, N) of the bank's own views."""
        return cls(cls.distance(matches, rank), rank)

    @staticmethod
    @abstractmethod
    def distance(matches: TokenMatches, rank: int) -> Tensor:
        """(B, N) FAR where there is nothing to compare with."""

    @abstractmethod
    def excess(self, matches: TokenMatches) -> Tensor:
        """(B, N) How far the distance exceeds the usual one."""

    def __call__(self, seen: HasMatches) -> Evidence:
        cells = seen.patches.cells
        excess = cells.blurred(self.excess(seen.matches), BLUR).relu()
        return Evidence(excess.topk(min(WORST, excess.shape[1])).values.mean(1), map=cells.resized(excess, MAP_SIDE))

    def usual_at(self, index: Tensor) -> Tensor:
        """(B, V, N) For a token (B, V, N) of each view."""
        return self.usual.expand(len(index), -1, -1).gather(2, index)


class Appearance(TokenCheck):
    """Something that no good photo shows anywhere."""

    name = "appearance"
    weight = 2.0
    least_spread = 0.01

    @staticmethod
    def distance(matches: TokenMatches, rank: int) -> Tensor:
        return kth_least(matches.anywhere, rank)

    def excess(self, matches: TokenMatches) -> Tensor:
        """Where the matched tokens were themselves hard to match, as on clutter or a highlight, more is allowed."""
        distances, views = matches.anywhere.topk(min(NEIGHBOURS + self.rank - 1, len(self.usual)), 1, largest=False)
        usual = self.usual_at(matches.nearest).gather(1, views).masked_fill(distances >= FAR, FAR)
        distance = distances[:, self.rank - 1]
        return (distance - _moments(usual, self.rank)[0]) * (distance < FAR)


class PlaceCheck(TokenCheck):
    """Compares a token with what good photos have around its own place."""

    least_spread = 0.01

    def usual_there(self, matches: TokenMatches) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and deviation (B, N) of good photos' distances at each token's place, and where they are known."""
        return _moments(self.usual_at(matches.counterpart).masked_fill(matches.local >= FAR, FAR), self.rank)

    def excess(self, matches: TokenMatches) -> Tensor:
        """Only half of the usual distance is forgiven, since faults favour the places that vary, such as edges.

        A place that never looks the same, such as a screen, is forgiven all, or it would drown the rest.
        """
        distance, (mean, deviation, known) = self.distance(matches, self.rank), self.usual_there(matches)
        return (distance - torch.maximum(mean / 2, mean + 2 * deviation - RESTLESS)) * (known & (distance < FAR))


class Arrangement(PlaceCheck):
    """Something that no good photo shows at that place."""

    name = "arrangement"
    weight = 2.0

    @staticmethod
    def distance(matches: TokenMatches, rank: int) -> Tensor:
        return kth_least(matches.local, rank)


class Absence(PlaceCheck):
    """The lack of something that all good photos show at that place, however thin it is."""

    name = "absence"

    @staticmethod
    def distance(matches: TokenMatches, rank: int) -> Tensor:
        return kth_least(matches.reverse, rank)


class CoOccurrence(PlaceCheck):
    """Something that the few views most like the photo don't show there, so that variants must go together."""

    name = "co_occurrence"
    least_spread = 0.2

    def excess(self, matches: TokenMatches) -> Tensor:
        return self.standardised(self.distance(matches, self.rank)[:, None], matches)[:, 0]

    def standardised(self, distances: Tensor, matches: TokenMatches) -> Tensor:
        """Distances (B, K, N) in deviations from what good photos have at each token's place."""
        mean, deviation, known = self.usual_there(matches)
        # A deviation from a few photos is noisy, so it is shrunk towards that of all places.
        spread = deviation + mean_of(deviation, known)[:, None] + LEAST_DEVIATION
        return (distances - mean[:, None]) / spread[:, None] * (known[:, None] & (distances < FAR))

    @staticmethod
    def distance(matches: TokenMatches, rank: int) -> Tensor:
        comparable = matches.local < FAR
        overall = mean_of(matches.local, comparable).masked_fill(~comparable.any(2), FAR)
        kin = overall.topk(min(KIN + rank - 1, overall.shape[1]), largest=False).indices
        return kth_least(matches.local.take_along_dim(kin[..., None], 1), rank)


def _moments(values: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and deviation (B, N) over views (B, V, N) without the rank - 1 highest, and where there are any."""
    valid = values < FAR
    if rank > 1:
        valid &= values <= (values * valid).topk(rank, 1).values[:, -1:]
    count = valid.sum(1, keepdim=True)
    weight = valid / count.clamp(min=1)
    mean = (values * weight).sum(1)
    return mean, (values - mean[:, None]).square_().mul_(weight).sum(1).sqrt_(), count[:, 0] > 0
