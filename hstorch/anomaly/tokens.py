"""How far tokens lie from a memory of good ones, beyond what good photos differ by at that spot."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.bank import FAR, Bank, TokenMatches
from hstorch.anomaly.patches import Encoder, Patches
from hstorch.ops.cells import Cells
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.ops.selection import kth_least
from hstorch.ops.statistics import mean_of

TOKEN_CHECKS = {  # each with the least by which good photos are taken to vary
    "appearance": 0.01,  # something that no good photo shows anywhere
    "arrangement": 0.01,  # something that none shows at that place
    "absence": 0.01,  # the lack of something that all show at that place, however thin it is
    "co_occurrence": 0.2,  # something that the photo's kin don't show there, so that variants must go together
}
BLUR = 0.7  # tokens
NEIGHBOURS = 5  # views whose tokens give a match its tolerance
KIN = 4  # views that are taken to be of a photo's own variant
MOST_LEEWAY = 1.5  # of a view that is added. One that nothing else is like would excuse any fault of its like
RESTLESS = 0.2  # a distance that good photos reach only where they never look alike


@dataclass(frozen=True)
class Memory:
    """Of whole photos, of one kind's crops, or of one tile."""

    encoder: Encoder = saved("encoder")
    bank: Bank = saved("bank")
    usual: Tensor = saved("usual")  # (V, checks, N) the distances of each view's own tokens, with its photo held out
    leeway: Tensor = saved("leeway")  # (V, checks) each view's own score over the upper quartile of those
    quartile: Tensor = saved("quartile")  # (checks,) that upper quartile
    gain: Tensor = saved("gain")  # (checks,) which brings its good photos' scores to the other memories' level
    pooling: Tensor = saved("pooling")  # (2,) the blur, and how many tokens make a score. Format 2 has its own
    rank: int = 1  # a token is compared with its rank-th nearest view, so that fewer can't vouch for it

    @classmethod
    def fit(cls, encoder: Encoder, bank: Bank, own: TokenMatches, rank: int = 1, blur: float = BLUR) -> Self:
        """From the matches (V, V, N) of the bank's own views."""
        usual = distances(own, rank)
        ones = torch.ones_like(usual[:, :, 0])
        memory = cls(encoder, bank, usual, ones, ones[0].clone(), ones[0].clone(), ones.new_tensor([blur, 1]), rank)
        if rank > 1:  # a small group is then meant to stand out
            return memory
        scores = memory.scores_of(own, bank.patches.cells)
        quartile = scores.quantile(0.75, 0).maximum(least_spreads(scores))
        return replace(memory, leeway=scores / quartile, quartile=quartile)

    def with_views(self, views: Bank, held_out: Tensor) -> Self:
        """With more good ones. What is known of the others stays as it is."""
        bank = Bank.cat([self.bank, views])
        each = zip(views.split(1), held_out.split(1), strict=True)
        own = TokenMatches.cat([bank.match(view.patches, view.frames, unused) for view, unused in each])
        # What is new in them matches nothing yet, and must not pass for a place that always varies.
        anywhere, own_distance = self.usual[:, 0], distances(own, self.rank)[:, :1]
        usual = own_distance.where(own_distance >= FAR, own_distance.minimum(mean_of(anywhere, anywhere < FAR, 0)))
        usual = F.pad(usual, (0, 0, 0, len(TOKEN_CHECKS) - 1), value=FAR)
        grown = replace(self, bank=bank, usual=torch.cat([self.usual, usual]))
        plain = replace(grown, leeway=torch.ones_like(grown.usual[:, :, 0]), gain=torch.ones_like(self.gain))
        leeway = plain.scores_of(own, views.patches.cells) / self.quartile
        return replace(grown, leeway=torch.cat([self.leeway, leeway.clamp(max=MOST_LEEWAY)]))

    def excess(self, matches: TokenMatches, cells: Cells) -> Tensor:
        """(B, checks, N) For each of TOKEN_CHECKS."""
        distance = distances(matches, self.rank, kin := _kin(matches, self.rank))
        usual = self.usual.expand(len(matches), -1, -1, -1)

        # Where the matched tokens were themselves hard to match, as on clutter or a highlight, more is allowed.
        nearest, views = matches.anywhere.topk(min(NEIGHBOURS + self.rank - 1, len(self.bank)), 1, largest=False)
        theirs = usual[:, :, 0].gather(2, matches.nearest).gather(1, views).masked_fill(nearest >= FAR, FAR)
        anywhere = distance[:, :1] - _moments(theirs[:, :, None], self.rank)[0]

        there = usual[:, :, 1:].gather(3, matches.counterpart[:, :, None].expand(-1, -1, 3, -1))
        mean, deviation, known = _moments(there.masked_fill(matches.local[:, :, None] >= FAR, FAR), self.rank)
        # Only half of the usual distance is forgiven, since faults favour the places that vary, such as edges. A place
        # that never looks the same, such as a screen, is forgiven all, or it would drown the rest.
        in_place = distance[:, 1:3] - torch.maximum(mean / 2, mean + 2 * deviation - RESTLESS)[:, :2]
        # A deviation from a few photos is noisy, so it is shrunk towards that of all places.
        spread = deviation + mean_of(deviation, known)[..., None] + TOKEN_CHECKS["arrangement"]
        among_kin = (distance[:, 3:] - mean[:, 2:]) / spread[:, 2:]

        excess = torch.cat([anywhere, torch.cat([in_place, among_kin], 1) * known], 1) * (distance < FAR)
        # A variant with few examples is matched less well, as those examples were.
        theirs = self.leeway[kin[:, :3]].sort(1).values
        leeway = theirs[:, (theirs.shape[1] - 1) // 2].clamp(min=1)
        return cells.blurred(excess.mT, self.blur).mT.relu() * (self.gain / leeway)[..., None]

    def colours(self, patches: Patches, matches: TokenMatches) -> Tensor:
        """(B, N, SUBCELLS², 6) The tokens' colours, and the nearest that the photo's kin have at each place."""
        kin = _kin(matches, 1)
        theirs = self.bank.patches.colour[kin[..., None], matches.counterpart.take_along_dim(kin[..., None], 1)].float()
        own = patches.colour.float()
        nearest = (theirs - own[:, None]).square().sum(4, keepdim=True).argmin(1, keepdim=True)
        return torch.cat([own, theirs.take_along_dim(nearest, 1)[:, 0]], 3)

    def scores(self, excess: Tensor) -> Tensor:
        """(B, checks) From each token's excess (B, checks, N)."""
        return excess.topk(min(int(self._pooling()[1]), excess.shape[2])).values.mean(2)

    def scores_of(self, matches: TokenMatches, cells: Cells) -> Tensor:
        """(B, checks) A few photos at a time, to bound the memory."""
        parts = zip(matches.split(8), cells.split(8), strict=True)
        return torch.cat([self.scores(self.excess(*each)) for each in parts])

    @property
    def blur(self) -> float:
        return self._pooling()[0]

    @kept
    def _pooling(self) -> list[float]:
        return self.pooling.tolist()


def least_spreads(like: Tensor) -> Tensor:
    """(checks,)"""
    return like.new_tensor(list(TOKEN_CHECKS.values()))


def distances(matches: TokenMatches, rank: int, kin: Tensor | None = None) -> Tensor:
    """(B, checks, N) FAR where there is nothing to compare with."""
    among_kin = matches.local.take_along_dim((_kin(matches, rank) if kin is None else kin)[..., None], 1)
    return torch.stack(
        [kth_least(each, rank) for each in (matches.anywhere, matches.local, matches.reverse, among_kin)], 1
    )


def _kin(matches: TokenMatches, rank: int) -> Tensor:
    """(B, K) The views that are most like each photo."""
    comparable = matches.local < FAR
    overall = mean_of(matches.local, comparable).masked_fill(~comparable.any(2), FAR)
    return overall.topk(min(KIN + rank - 1, overall.shape[1]), largest=False).indices


def _moments(values: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and deviation (B, ...) over views (B, V, ...) without the rank - 1 highest, and where there are any."""
    valid = values < FAR
    if rank > 1:
        valid &= values <= (values * valid).topk(rank, 1).values[:, -1:]
    count = valid.sum(1, keepdim=True)
    weight = valid / count.clamp(min=1)
    mean = (values * weight).sum(1)
    return mean, (values - mean[:, None]).square_().mul_(weight).sum(1).sqrt_(), count[:, 0] > 0
