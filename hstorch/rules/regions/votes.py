"""Candidate objects: the peaks of a vote map over every box of the grid.

A token's vote for a box is its gain there. The map is separable, so two matrix products give it for all boxes at once.
Each island of the foreground has a map of its own, and the maps of a batch are searched together.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from hstorch.ops.batch import Batch, alike
from hstorch.ops.constants import constant
from hstorch.rules.regions.grid import spans
from hstorch.rules.regions.grids import Regions
from hstorch.rules.regions.layout import Layout, cell_weights
from hstorch.runtime.arrays import CPU, first_max, sent, to_torch

TOKEN_GAIN = 1.0  # of a foreground token that an object explains, apart from its cell
AREA_COST = 0.5  # for each token of a box, so that a box pays for what it leaves empty
CUT_COST = 0.5  # for each pair of like tokens that a side of a box parts, as in a Potts model
GAP = 2  # tokens: foreground that lies within twice this may be one object
ISLAND = 1024  # tokens that one vote map may cover
REACH = 3.0  # of a long object, in sides of a typical one
LENGTH_STEP = 1.06  # from one side of a box to the next longer one, if that is more than a token
BOXES = 2**17, 2**26  # that are searched at once, on a CPU and on a GPU


@dataclass(frozen=True)
class Candidates:
    """In the order of their photos."""

    regions: Regions  # the tokens that would gain
    gains: Tensor  # (T,)
    photo: Tensor  # (K,)
    box: Tensor  # (K, 4) x1, y1, x2, y2 in tokens
    cost: Tensor  # (K,) of opening it


def find_candidates(
    projected: Tensor, foreground: Tensor, islands: NDArray[Any], layout: Layout, limit: int
) -> Candidates:
    """From the projected tokens (B, R, C, d), their probability of an object (B, R, C) and its `islands_of`.

    Each island gives up to `limit` peaks, and their rivals.
    """
    (_, rows, columns), device, labels = foreground.shape, foreground.device, to_torch(islands, foreground.device)
    votes = foreground[..., None, None] * (TOKEN_GAIN + layout.evidence(projected))
    directions = F.normalize(projected, dim=3) * foreground[..., None]
    windows = np.array(list(_windows(islands, math.ceil(REACH * math.sqrt(layout.area)))), np.int64).reshape(-1, 7)
    none, count = labels.new_zeros(0, dtype=torch.long), 0
    found = [(none, none, none.view(0, 4), none.float(), none, none, none.float())]
    for some in alike(windows[:, 5:].tolist(), lambda *sides: math.prod(map(_count, sides)), BOXES[not votes.is_cpu]):
        number, label, photo, top, left, height, width = to_torch(windows[some].T, device)
        y, x = (torch.arange(side, device=device) for side in windows[some, 5:].max(0).tolist())
        down, across = (top[:, None] + y).clamp_(max=rows - 1), (left[:, None] + x).clamp_(max=columns - 1)
        token = (photo[:, None, None] * rows + down[..., None]) * columns + across[:, None]
        own = (
            (labels.take(token) == label[:, None, None]) & (y < height[:, None])[..., None] & (x < width[:, None, None])
        )
        maps = VoteMaps.of(
            votes.flatten(0, 2)[token] * own[..., None, None],
            directions.flatten(0, 2)[token] * own[..., None],
            torch.stack([height, width], 1),
            layout,
        )
        which, peak = _peaks(maps, limit)
        gains, box = maps.gains(peak, which).flatten(1), maps.box(peak) + torch.stack([left, top] * 2, 1)[which]
        region, cell = gains.nonzero().unbind(1)
        of_tokens = region + count, token.flatten(1)[which[region], cell], gains[region, cell]
        found.append((number[which], photo[which], box, maps.cost.flatten(1)[which, peak], *of_tokens))
        count += len(peak)
    window, photo, box, cost, region, token, gains = map(torch.cat, zip(*found, strict=True))
    order = window.argsort(stable=True)
    region, by_region = order.argsort()[region].sort(stable=True)
    return Candidates(
        Regions.of(region, token[by_region], count), gains[by_region], photo[order], box[order], cost[order]
    )


def islands_of(things: NDArray[Any], valid: NDArray[Any]) -> NDArray[Any]:
    """(B, R, C) Labels from 1 for the tokens in and around the foreground."""
    within_photos = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    return np.asarray(ndimage.label(ndimage.maximum_filter(things, 2 * GAP + 1, axes=(1, 2)) & valid, within_photos)[0])


def _windows(islands: NDArray[Any], reach: int) -> Iterator[tuple[int, ...]]:
    """Each one's number, island, photo, top, left, height and width.

    The boxes of a map grow with the square of its area, so a larger island is cut into windows that overlap by `reach`.
    """
    numbers = itertools.count()
    for label, (photo, rows, columns) in enumerate(ndimage.find_objects(islands), 1):
        height, width = rows.stop - rows.start, columns.stop - columns.start
        side = math.ceil(2.5 * reach) if height * width > ISLAND else ISLAND
        for y, x in itertools.product(spans(height, side, reach), spans(width, side, reach)):
            corner = rows.start + y.start, columns.start + x.start
            yield next(numbers), label, photo.start, *corner, y.stop - y.start, x.stop - x.start


@dataclass(frozen=True)
class VoteMaps(Batch):
    """A peak is a box, as an index into the flat table of spans of rows by spans of columns."""

    votes: Tensor  # (W, h, CELLS, w, CELLS)
    cost: Tensor  # (W, spans of rows, spans of columns) infinite beyond a window

    @classmethod
    def of(cls, votes: Tensor, directions: Tensor, sides: Tensor, layout: Layout) -> Self:
        """`votes` (W, h, w, CELLS, CELLS) has each token's gain in each cell of a box, in windows of `sides` (W, 2).

        The products of `directions` (W, h, w, d) say how firmly neighbouring tokens hold together.
        """
        (rows, down), (columns, across) = (_spans(side, votes.device) for side in votes.shape[1:3])
        heights, widths = ((spans[:, 1] - spans[:, 0]).float() for spans in (rows, columns))
        cost = CUT_COST * (_cut(directions, down, columns) + _cut(directions.transpose(1, 2), across, rows).mT)
        cost += layout.cost(heights, widths) + AREA_COST * heights[:, None] * widths
        beyond = (rows[:, 1] > sides[:, :1])[..., None] | (columns[:, 1] > sides[:, 1:])[:, None]
        return cls(votes.transpose(2, 3).contiguous(), cost.masked_fill_(beyond, torch.inf))

    def best(self, taken: Tensor) -> tuple[Tensor, Tensor]:
        """The boxes (W,) that add most to what the tokens already gain (W, h, w), and their gains, if they pay."""
        (_, down), (_, across) = self._axes()
        left = (self.votes - taken[:, :, None, :, None]).clamp_(min=0).flatten(3).flatten(1, 2)
        by_rows = torch.bmm(down.flatten(1).expand(len(left), -1, -1), left).flatten(0, 1)
        total = torch.addmm(self.cost.flatten(0, 1), by_rows, across.flatten(1).T, beta=-1).view(len(left), -1)
        peak = first_max(total)
        return peak, self.gains(peak) * (total.gather(1, peak[:, None]) > 0)[..., None]

    def gains(self, peak: Tensor, which: Tensor | slice = slice(None)) -> Tensor:
        """(K, h, w) For peaks (K,) of some of the maps."""
        (_, down), (_, across) = self._axes()
        in_row = (self.votes[which] * down[peak // len(across), :, :, None, None]).sum(2)
        return (in_row * across[peak % len(across), None]).sum(3).clamp_(min=0)

    def box(self, peak: Tensor) -> Tensor:
        """(K, 4)"""
        (rows, _), (columns, _) = self._axes()
        return torch.stack([columns[peak % len(columns)], rows[peak // len(columns)]], 2).flatten(1)

    def _axes(self) -> list[tuple[Tensor, Tensor]]:
        return [_spans(side, self.votes.device) for side in self.votes.shape[1::2]]


def _cut(directions: Tensor, down: Tensor, columns: Tensor) -> Tensor:
    """(W, spans of rows, spans of columns) The bonds that each box's left and right sides cut."""
    bonds = F.pad((directions[:, :, 1:] * directions[:, :, :-1]).sum(3).clamp(min=0), (1, 1))
    return torch.bmm(down.sum(2).expand(len(bonds), -1, -1), bonds[:, :, columns].sum(3))


def _peaks(maps: VoteMaps, limit: int) -> tuple[Tensor, Tensor]:
    """The best box, then the best for what that leaves, and so on; then each again, given all the others.

    The first box of a crowd often spans two people, and only shrinks to one once its neighbours have theirs. Gives
    each distinct peak's map (K,), and itself (K,).
    """
    nothing, boxes = torch.zeros_like(maps.votes[:, :, 0, :, 0]), maps.cost[0].numel()
    which, taken = torch.arange(len(maps), device=nothing.device), nothing
    rounds, chosen, keys = list[tuple[Tensor, VoteMaps]](), list[Tensor](), [which[:0]]
    while len(rounds) < limit:
        peak, gains = maps.best(taken)
        if not len(paying := (gains > taken).flatten(1).any(1).nonzero()[:, 0]):
            break
        if len(paying) < len(which):
            maps, (which, taken, peak, gains) = maps[paying], (each[paying] for each in (which, taken, peak, gains))
        taken = taken.maximum(gains)
        rounds.append((which, maps))
        chosen.append(nothing.index_copy(0, which, gains))
        keys.append(peak.add(which, alpha=boxes))
    if len(rounds) > 1:
        gains = torch.stack(chosen)
        for own, (which, maps) in zip(gains, [rounds[1], *rounds[1:]], strict=True):  # a lone peak has no rival
            own.index_fill_(0, which, 0)
            peak, again = maps.best(gains.amax(0)[which])
            own.index_copy_(0, which, again)
            keys.append(peak.add(which, alpha=boxes).where(again.flatten(1).any(1), keys[1][0]))
    distinct = torch.cat(keys).unique()
    return distinct // boxes, distinct % boxes


@functools.cache
def _sides(length: int) -> list[int]:
    sides = [1]
    while (longer := max(sides[-1] + 1, round(sides[-1] * LENGTH_STEP))) <= length:
        sides.append(longer)
    return sides


@functools.cache
def _count(length: int) -> int:
    return sum(length - side + 1 for side in _sides(length))


@constant
def _spans(length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The start and stop (S, 2) of the spans along an axis, and the tokens' weights in cells (S, length, CELLS)."""
    every = [(start, start + side) for side in _sides(length) for start in range(length - side + 1)]
    spans = torch.tensor(every, device=CPU)
    weights = cell_weights(torch.arange(length, device=CPU) + 0.5, spans[:, :1], spans[:, 1:])
    return sent(spans, device), sent(weights, device)
