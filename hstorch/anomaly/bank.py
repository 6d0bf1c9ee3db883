"""A memory bank of good photos' tokens, as in PatchCore, searched anywhere and around each token's own place."""

from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.patches import SUBCELLS, Patches
from hstorch.anomaly.runs import is_held_out
from hstorch.ops.batch import Batch
from hstorch.ops.cells import Cells, offsets
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose
from hstorch.ops.selection import column_max
from hstorch.runtime.precision import token_dtype

FAR = 9.0  # the distance where there is nothing to compare with
RADIUS = 2  # tokens by which a place may be off
REACH_COST = 0.005  # for each squared token of that
CPU_TABLE, GPU_TABLE = 2**22, 2**28  # similarities at once


@dataclass(frozen=True)
class Frames(Batch):
    """The rigid things of each photo. Frame 0 is whatever lies behind all others."""

    owner: Tensor = saved("owner")  # (B, N) each token's frame
    pose: Pose = saved("pose")  # (B, F) from a frame to the photo
    known: Tensor = saved("known")  # (B, F) whether that pose holds

    @classmethod
    def none(cls, cells: Cells) -> Self:
        one = torch.ones_like(cells.size[:, :1]) + 0j
        return cls(torch.zeros_like(cells.valid, dtype=torch.long), Pose(one, 0 * one), one.real < 0)


@dataclass(frozen=True)
class TokenMatches(Batch):
    """For each photo, each view of the bank and each of the photo's tokens."""

    anywhere: Tensor  # (B, V, N) the cosine distance to the view's nearest token
    nearest: Tensor  # (B, V, N) which token that is
    local: Tensor  # (B, V, N) the distance, with colour, to the nearest token around its own place in the view
    counterpart: Tensor  # (B, V, N) the view's token at that place
    reverse: Tensor  # (B, V, N) likewise from that token to those around this one


@dataclass(frozen=True)
class Bank(Batch):
    patches: Patches = saved("patches")  # (V,)
    frames: Frames = saved("frames")  # (V,)
    sources: Tensor = saved("sources")  # (V,) the training photos

    def match(self, patches: Patches, frames: Frames, held_out: Tensor) -> TokenMatches:
        """A photo is never matched with the views that are `held_out` (B, 3) for it."""
        (photos, count), dtype = patches.cells.valid.shape, token_dtype(held_out.device)
        step = max(1, (CPU_TABLE if held_out.is_cpu else GPU_TABLE) // (photos * count * count))
        member = (frames.owner[..., None] == torch.arange(frames.known.shape[1], device=held_out.device)).float()
        weight = F.normalize(member * patches.cells.valid[..., None], p=1, dim=1)
        ours, theirs = _Terms.of(patches, dtype, as_query=True), self._terms(dtype)
        places = self._places(patches, frames)
        found = TokenMatches.cat(
            [
                _match(ours, theirs[start : start + step], places[:, start : start + step], frames.owner, weight)
                for start in range(0, len(self), step)
            ],
            1,
        )
        barred = self._barred(patches, held_out)
        anywhere, local, reverse = (
            each.masked_fill(barred, FAR) for each in (found.anywhere, found.local, found.reverse)
        )
        return replace(found, anywhere=anywhere, local=local, reverse=reverse)

    def nearest(self, patches: Patches, held_out: Tensor) -> tuple[Tensor, Tensor]:
        """`anywhere` and `nearest` alone, which need no frames."""
        dtype = token_dtype(held_out.device)
        each = [column_max(view @ patches.codes.to(dtype).mT) for view in self._terms(dtype).codes]
        best, index = (torch.stack(column, 1) for column in zip(*each, strict=True))
        return (1 - best.float()).masked_fill(self._barred(patches, held_out), FAR), index

    def _barred(self, patches: Patches, held_out: Tensor) -> Tensor:
        return is_held_out(self.sources, held_out)[..., None] | ~patches.cells.valid[:, None]

    @kept
    def _terms(self, dtype: torch.dtype) -> "_Terms":
        return _Terms.of(self.patches, dtype, as_query=False)

    def _places(self, patches: Patches, frames: Frames) -> "_Places":
        cells, (photos, count) = self.patches.cells, patches.cells.valid.shape
        owner = frames.owner[:, None].expand(-1, len(self), -1)
        turn = self.frames.pose.turn / frames.pose.turn[:, None]
        shift = self.frames.pose.shift - turn * frames.pose.shift[:, None]
        posed = torch.view_as_real(turn.gather(2, owner) * patches.places[:, None] + shift.gather(2, owner))
        unposed = (patches.cells.xy / patches.cells.extent[:, None])[:, None] * cells.extent[:, None]
        index, inside = cells.index_at(torch.stack([posed, unposed], 3).transpose(0, 1).flatten(1, 3))
        shown = cells.valid.gather(1, index)
        index, inside, shown = (each.view(-1, photos, count, 2).transpose(0, 1) for each in (index, inside, shown))
        return _Places(index, inside[..., 0], shown, frames.known[:, None] & self.frames.known)


@dataclass(frozen=True)
class _Places(Batch):
    """Where each token of a photo lies in each view: by the poses, and by the photos' own outlines."""

    index: Tensor  # (B, V, N, 2)
    inside: Tensor  # (B, V, N) whether the pose leaves it in the view
    shown: Tensor  # (B, V, N, 2) whether that token of the view is valid
    known: Tensor  # (B, V, F) whether both poses hold


@dataclass(frozen=True)
class _Terms(Batch):
    """Photos or views, ready for their products."""

    codes: Tensor  # (B, N, d)
    colour: Tensor  # (B, N, c) whose product with the other side's is the squared distance of the colours
    window: Tensor  # (B, N, K)

    @classmethod
    def of(cls, patches: Patches, dtype: torch.dtype, as_query: bool) -> Self:
        colour = patches.colour.flatten(2).float() / SUBCELLS
        square = colour.square().sum(2, keepdim=True)
        terms = (
            (-2 * colour, square, torch.ones_like(square)) if as_query else (colour, torch.ones_like(square), square)
        )
        codes = (patches.codes * patches.cells.valid[..., None]).to(dtype)
        return cls(codes, torch.cat(terms, 2), patches.cells.window(RADIUS))


def _match(ours: _Terms, theirs: _Terms, places: _Places, owner: Tensor, weight: Tensor) -> TokenMatches:
    """With some of the views. `owner` (B, N) is each token's frame, and `weight` (B, N, F) its share of that.

    For each frame the poses are used if they pair more similar tokens than the outlines do, so a wrong pose does no
    harm.
    """
    similarity = theirs.codes @ ours.codes[:, None].mT  # (B, V, N, N) by the view's token, then the photo's
    best, nearest = column_max(similarity)
    by_poses, by_outlines = similarity.gather(2, places.index.mT).float().unbind(2)
    # A token that the pose takes out of the view speaks for neither.
    posed, unposed = torch.where(places.inside, by_poses, by_outlines) @ weight * places.known, by_outlines @ weight
    use_pose = ((posed > unposed) & places.known).gather(2, owner[:, None].expand_as(nearest))
    counterpart = torch.where(use_pose, places.index[..., 0], places.index[..., 1])
    comparable = torch.where(use_pose, places.shown[..., 0] & places.inside, places.shown[..., 1])

    count, device = owner.shape[1], owner.device
    rows = counterpart + count * torch.arange(len(theirs), device=device)[:, None]
    forward = torch.arange(count, device=device)[:, None].add(
        F.embedding(rows, theirs.window.flatten(0, 1)), alpha=count
    )
    pairs = torch.stack([forward, ours.window[:, None].add(counterpart[..., None], alpha=count)], 3)  # (B, V, N, 2, K)
    alike = similarity.flatten(2).gather(2, pairs.flatten(2))
    squares = theirs.colour @ ours.colour[:, None].mT
    distance = squares.flatten(2).gather(2, pairs.flatten(2)).relu_().sqrt_().sub_(alike).view(pairs.shape)
    cost = 1 + REACH_COST * offsets(RADIUS, device).square().sum(1)
    local, reverse = distance.add_(cost).amin(4).masked_fill_(~comparable[..., None], FAR).unbind(3)
    return TokenMatches(1 - best.float(), nearest, local, counterpart, reverse)
