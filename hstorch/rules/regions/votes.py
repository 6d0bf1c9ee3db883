"""Candidate objects: the peaks of a vote map over every box of the grid.

A token's vote for a box is its gain there. The map is separable, so two matrix products give it for all boxes at once.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from hstorch.rules.regions.grid import spans
from hstorch.rules.regions.layout import Layout, cell_weights
from hstorch.runtime.arrays import CPU, to_numpy, to_torch

TOKEN_GAIN = 1.0  # of a foreground token that an object explains, apart from its cell
AREA_COST = 0.5  # for each token of a box, so that a box pays for what it leaves empty
CUT_COST = 0.5  # for each pair of like tokens that a side of a box parts, as in a Potts model
GAP = 2  # tokens: foreground that lies within twice this may be one object
ISLAND = 1024  # tokens that one vote map may cover
REACH = 3.0  # of a long object, in sides of a typical one
LENGTH_STEP = 1.06  # from one side of a box to the next longer one, if that is more than a token


@dataclass(frozen=True)
class Candidate:
    box: tuple[int, int, int, int]  # x1, y1, x2, y2 in tokens
    cost: float  # of opening it
    tokens: Tensor  # (n,) those that would gain, as indices into the flat grid
    gains: Tensor  # (n,)


def find_candidates(projected: Tensor, foreground: Tensor, layout: Layout, limit: int) -> list[Candidate]:
    """From the projected tokens (rows, columns, d) and their probability of an object (rows, columns).

    Each island of foreground gives up to `limit` peaks, and their rivals.
    """
    votes = foreground[..., None, None] * (TOKEN_GAIN + layout.evidence(projected))
    directions = F.normalize(projected, dim=2) * foreground[..., None]
    index = torch.arange(foreground.numel(), device=CPU).view_as(foreground)
    found = []
    for window, own in _islands(foreground, math.ceil(REACH * layout.typical_area.sqrt())):
        top, left = window[0].start, window[1].start
        vote_map = VoteMap(votes[window] * own[..., None], directions[window] * own, layout)
        for peak in dict.fromkeys(_peaks(vote_map, limit)):
            (x1, y1, x2, y2), gains = vote_map.box(peak), vote_map.gains(peak)
            box, cost = (x1 + left, y1 + top, x2 + left, y2 + top), float(vote_map.cost[peak])
            found.append(Candidate(box, cost, index[window][gains > 0], gains[gains > 0]))
    return found


def _islands(foreground: Tensor, reach: int) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
    """Each one's window and its tokens there (h, w, 1).

    The boxes of a map grow with the square of its area, so a larger island is cut into windows that overlap by `reach`.
    """
    labels, _ = ndimage.label(ndimage.maximum_filter(to_numpy(foreground) > 0.5, 2 * GAP + 1))
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        side = math.ceil(2.5 * reach) if labels[box].size > ISLAND else ISLAND
        cuts = (spans(each.stop - each.start, side, reach) for each in box)
        for pieces in itertools.product(*cuts):
            down, across = (slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, pieces, strict=True))
            yield (down, across), to_torch(labels[down, across] == label, CPU)[..., None]


Peak = tuple[int, int]  # a box, by the numbers of its span of rows and its span of columns


class VoteMap:
    def __init__(self, votes: Tensor, directions: Tensor, layout: Layout) -> None:
        """`votes` (rows, columns, CELLS, CELLS) has each token's gain in each cell of a box.

        The products of `directions` (rows, columns, d) say how firmly neighbouring tokens hold together.
        """
        self.votes = votes.permute(0, 2, 1, 3).contiguous()
        (self.rows, self.down), (self.columns, self.across) = _spans(votes.shape[0]), _spans(votes.shape[1])
        heights, widths = ((spans[:, 1] - spans[:, 0]).float() for spans in (self.rows, self.columns))
        self.cost = layout.cost(heights, widths) + AREA_COST * heights[:, None] * widths
        self.cost += CUT_COST * _cut(directions, self.down, self.columns)
        self.cost += CUT_COST * _cut(directions.transpose(0, 1), self.across, self.rows).T

    def best(self, taken: Tensor) -> Peak | None:
        """The box that adds most to what the tokens already gain elsewhere (rows, columns), if any pays."""
        left = (self.votes - taken[:, None, :, None]).clamp_(min=0).flatten(2).flatten(0, 1)
        total = to_numpy(torch.addmm(self.cost, self.down.flatten(1) @ left, self.across.flatten(1).T, beta=-1))
        row, column = divmod(int(total.argmax()), total.shape[1])
        return (row, column) if total[row, column] > 0 else None

    def gains(self, peak: Peak) -> Tensor:
        """(rows, columns)"""
        in_row = (self.votes * self.down[peak[0]][:, :, None, None]).sum(1)
        return (in_row * self.across[peak[1]]).sum(2).clamp_(min=0)

    def box(self, peak: Peak) -> tuple[int, int, int, int]:
        (y1, y2), (x1, x2) = self.rows[peak[0]].tolist(), self.columns[peak[1]].tolist()
        return x1, y1, x2, y2


def _cut(directions: Tensor, down: Tensor, columns: Tensor) -> Tensor:
    """(spans of rows, spans of columns) The bonds that each box's left and right sides cut."""
    bonds = F.pad((directions[:, 1:] * directions[:, :-1]).sum(2).clamp(min=0), (1, 1))
    return down.sum(2) @ bonds[:, columns].sum(2)


def _peaks(vote_map: VoteMap, limit: int) -> Iterator[Peak]:
    """The best box, then the best for what that leaves, and so on; then each again, given all the others.

    The first box of a crowd often spans two people, and only shrinks to one once its neighbours have theirs.
    """
    nothing = vote_map.votes.new_zeros(vote_map.votes.shape[::2])
    taken, chosen = nothing, list[Tensor]()
    while len(chosen) < limit and (peak := vote_map.best(taken)) is not None:
        yield peak
        chosen.append(vote_map.gains(peak))
        if torch.equal(taken, taken := torch.maximum(taken, chosen[-1])):
            break
    if len(chosen) > 1:
        gains = torch.stack(chosen)
        for own in gains:
            own.zero_()
            if (peak := vote_map.best(gains.amax(0))) is not None:
                yield peak
                own.copy_(vote_map.gains(peak))


@functools.lru_cache(128)
def _spans(length: int) -> tuple[Tensor, Tensor]:
    """The start and stop (S, 2) of the spans along an axis, and the tokens' weights in cells (S, length, CELLS)."""
    sides = [1]
    while sides[-1] < length:
        sides.append(min(max(sides[-1] + 1, round(sides[-1] * LENGTH_STEP)), length))
    spans = torch.tensor([(start, start + side) for side in sides for start in range(length - side + 1)], device=CPU)
    weights = cell_weights(torch.arange(length, device=CPU) + 0.5, spans[:, :1], spans[:, 1:])
    return spans, weights
