"""From tokens to pixels: which object and which part has each pixel, as runs down the columns."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hstorch.images.masks import Runs
from hstorch.ops.constants import constant
from hstorch.rules.regions.foreground import local_mean
from hstorch.rules.regions.grid import FINE
from hstorch.rules.regions.grids import Grids, Regions
from hstorch.runtime.arrays import first_max, to_numpys
from hstorch.runtime.compiled import compiled
from hstorch.steiner.dag import Ints

BLUR = 0.6  # tokens: the deviation with which a token claims the pixels around it
REACH = 0.04  # the least claim that makes a pixel of the foreground an object's, on or beside its tokens
FIRM = 0.4  # the least mean claim on a loose piece of a mask
RADIUS = 2  # tokens from which a pixel is claimed
FLAT = 1e-3  # a variance of colour under which the guided filter sees no edge
LEVELS = 2**20  # to which claims are rounded
TOKENS = 512, 32_768  # whose pixels are labelled at once, on a CPU and on a GPU


class PartWords(NamedTuple):
    """What tells each object's parts apart."""

    projected: Tensor  # (B, R, C, d) the tokens
    mean: Tensor  # (K, d) of its own
    words: Tensor  # (K, S, d)
    bias: Tensor  # (K, S) added to a word's product with a token's direction; very low for a slot that it lacks


class Claimed(NamedTuple):
    """The runs that cover one photo's canvas, column after column."""

    start: Ints  # (N,) in the flat, transposed canvas
    label: Ints  # (N,) its object times the number of slots, plus its slot; -1 if none claims it
    thing: NDArray[np.bool_]  # (N,) whether it is foreground
    claim: Ints  # (N,) the sum over its pixels, in LEVELS


def find_outlines(
    objects: Regions, parts: PartWords | None, grids: Grids, fine: Tensor, pixels: Tensor
) -> list[Claimed]:
    """For each photo, from its fine foreground (B, h, w) and its pixels (B, 3, pitch * R, pitch * C)."""
    (count, rows, columns), (height, width) = grids.tokens.shape[:3], pixels.shape[2:]
    keys = _claims(objects, parts, grids, height // rows).view(count, rows, columns, height // rows, -1)
    keys = keys.permute(0, 2, 4, 1, 3).reshape(count, width, height)
    code = (keys & 0xFFFFFFFF).add_(keys.sign().mul_(_along_edges(fine, pixels, grids).mT > 0.5), alpha=2**32)
    start = F.pad(code[..., 1:] != code[..., :-1], (1, 0), value=True).flatten().nonzero()[:, 0]
    before = (keys >> 32).flatten().cumsum(0)[F.pad(start[1:], (0, 1), value=code.numel()) - 1]
    starts, codes, claims = to_numpys(start, code.take(start), before.diff(prepend=before.new_zeros(1)))
    ends = starts.searchsorted(np.arange(1, count) * height * width)
    table = starts % (height * width), (codes & 0xFFFFFFFF) - 1, codes >= 2**32, claims
    return list(map(Claimed, *(np.split(each, ends) for each in table)))


def _claims(objects: Regions, parts: PartWords | None, grids: Grids, pitch: int) -> Tensor:
    """(B * R * C, pitch²) The firmest claim on each token's pixels, in the upper 32 bits, over its label plus 1."""
    tokens, weights = grids.attention.numel(), _weights(pitch, grids.device)
    owner = objects.token.new_full((tokens,), -1).index_copy_(0, objects.token, objects.region)
    keys, near = owner.new_zeros(tokens, pitch**2), grids.around(objects.token, 1)
    for pairs in near.add_(objects.region[:, None], alpha=tokens).unique().split(TOKENS[not owner.is_cpu]):
        region, token = pairs // tokens, pairs % tokens
        around, label = grids.around(token, RADIUS), region[:, None]
        claim = (owner[around] == label).float() @ weights
        if parts is not None:
            directions = F.normalize(parts.projected.flatten(0, 2)[around] - parts.mean[region, None], dim=2)
            affinity = parts.bias[region, None].baddbmm(directions, parts.words[region].mT)
            label = first_max(torch.bmm(weights.T.expand(len(pairs), -1, -1), affinity)) + label * affinity.shape[2]
        own = (label + 1).add((claim * LEVELS).long(), alpha=2**32).mul_(claim > REACH)
        keys.scatter_reduce_(0, token[:, None].expand_as(own), own, "amax")
    return keys


@constant
def _weights(pitch: int, device: torch.device) -> Tensor:
    """(tokens around one, pitch²) Each column sums to 1."""
    places, steps = (
        (torch.arange(pitch, device=device) + 0.5) / pitch - 0.5,
        torch.arange(-RADIUS, RADIUS + 1, device=device),
    )
    weights = (-0.5 * ((steps[:, None] - places) / BLUR).square()).softmax(0)
    return torch.kron(weights, weights)


def _along_edges(fine: Tensor, pixels: Tensor, grids: Grids) -> Tensor:
    """(B, H, W) The foreground at the pixels' size, by He's fast guided filter. kornia's would read the padding."""
    guide, valid = grids.colours.permute(0, 3, 1, 2).contiguous() / 255, grids.valid(FINE)[:, None].float()
    both = torch.cat([guide, fine[:, None]], 1)
    mean = local_mean(both, valid)
    products = local_mean((guide[:, :, None] * both[:, None]).flatten(1, 2), valid).unflatten(1, (3, 4))
    covariance, with_fine = (products - mean[:, :3, None] * mean[:, None]).split([3, 1], 2)
    covariance = covariance + FLAT * torch.eye(3, device=fine.device)[..., None, None]
    adjugate = torch.linalg.cross(covariance.roll(-1, 1), covariance.roll(1, 1), dim=2)
    slope = (adjugate * with_fine).sum(1) / (adjugate[:, 0] * covariance[:, 0]).sum(1, keepdim=True)
    offset = mean[:, 3:] - (slope * mean[:, :3]).sum(1, keepdim=True)
    line = grids.extended(local_mean(torch.cat([slope / 255, offset], 1), valid))
    slope, offset = F.interpolate(line, pixels.shape[2:], mode="bilinear").split([3, 1], 1)
    return slope.mul_(pixels).sum(1).add_(offset[:, 0])


@compiled
def masks_of(claimed: Claimed, height: int, width: int, slots: int, first: int) -> Runs:
    """On a canvas of that size, with the labels counted from the object `first`."""
    kept = np.flatnonzero(_kept(claimed, height, width, slots))
    mask, x, top, bottom = np.empty_like(kept), np.empty_like(kept), np.empty_like(kept), np.empty_like(kept)
    for at, run in enumerate(kept):
        stop = claimed.start[run + 1] if run + 1 < len(claimed.start) else height * width
        mask[at], (x[at], top[at]) = claimed.label[run] - first * slots, divmod(claimed.start[run], height)
        bottom[at] = stop - x[at] * height
    return Runs(mask, x, top, bottom)


@compiled
def _kept(runs: Claimed, height: int, width: int, slots: int) -> NDArray[np.bool_]:
    """(N,) Each object's foreground, without the loose pieces that it hardly claims, and with its holes filled."""
    count = len(runs.start)
    owner, size, pairs = np.empty(count, np.int64), np.empty(count, np.int64), _touching(runs.start, height, width)
    for run in range(count):
        owner[run] = runs.label[run] // slots
        size[run] = (runs.start[run + 1] if run + 1 < count else height * width) - runs.start[run]
    piece, sizes, claims = _pieces(pairs, owner, runs.thing), np.zeros(count), np.zeros(count)
    for run in range(count):
        sizes[piece[run]] += size[run]
        claims[piece[run]] += runs.claim[run] * runs.thing[run]
    largest, kept = np.zeros(owner.max() + 2), np.empty(count, np.bool_)
    for run in range(count):
        largest[owner[run]] = max(largest[owner[run]], claims[run])
    for run in range(count):
        kept[run] = runs.thing[run] and claims[piece[run]] >= min(
            FIRM * LEVELS * sizes[piece[run]], largest[owner[run]]
        )

    piece, open_ = _pieces(pairs, owner, kept), np.zeros(count, np.bool_)
    for run in range(count):
        x, top = divmod(runs.start[run], height)
        open_[piece[run]] |= owner[run] < 0 or x in (0, width - 1) or top == 0 or top + size[run] == height
    for first, second in pairs:
        if owner[first] != owner[second]:
            open_[piece[first]] = open_[piece[second]] = True
    for run in range(count):
        kept[run] |= not open_[piece[run]]
    return kept


@compiled
def _touching(start: Ints, height: int, width: int) -> list[tuple[int, int]]:
    """The pairs of runs that share a side."""
    pairs, left = [(0, 0)], 0
    for run in range(1, len(start)):
        if start[run] % height:
            pairs.append((run - 1, run))
        stop = (start[run + 1] if run + 1 < len(start) else height * width) - height
        while start[run] >= height and start[left] < stop:
            pairs.append((left, run))
            if start[left + 1] > stop:
                break
            left += 1
    return pairs


@compiled
def _pieces(pairs: list[tuple[int, int]], owner: Ints, side: NDArray[Any]) -> Ints:
    """(N,) The first run of each one's connected piece, of one owner and one side, by union-find."""
    parent = np.arange(len(owner))
    for first, second in pairs:
        if owner[first] == owner[second] and side[first] == side[second]:
            while parent[first] != first:
                parent[first] = first = parent[parent[first]]
            while parent[second] != second:
                parent[second] = second = parent[parent[second]]
            parent[max(first, second)] = min(first, second)
    for run in range(len(parent)):
        parent[run] = parent[parent[run]]
    return parent
