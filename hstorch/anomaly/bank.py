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
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose
from hstorch.ops.selection import arg_max

FAR = 9.0  # the distance where there is nothing to compare with
RADIUS = 2  # tokens by which a place may be off
REACH_COST = 0.005  # for each squared token of that
CPU_TABLE, GPU_TABLE = 2**21, 2**28  # similarities at once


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
    fit: Tensor  # (B, V, F, 2) for each frame: the mean cosine of the tokens that its pose pairs, and that no pose does


@dataclass(frozen=True)
class Bank(Batch):
    patches: Patches = saved("patches")  # (V,)
    frames: Frames = saved("frames")  # (V,)
    sources: Tensor = saved("sources")  # (V,) the training photos

    def match(self, patches: Patches, frames: Frames, held_out: Tensor) -> TokenMatches:
        """A photo is never matched with the views that are `held_out` (B, 3) for it."""
        photos, count = patches.cells.valid.shape
        step = max(1, (CPU_TABLE if held_out.is_cpu else GPU_TABLE) // (photos * count * count))
        codes, window = patches.codes.float(), patches.cells.window(RADIUS)
        found = TokenMatches.cat([views._match(patches, codes, window, frames) for views in self.split(step)], 1)
        unused = is_held_out(self.sources, held_out)
        barred = unused[..., None] | ~patches.cells.valid[:, None]
        anywhere, local, reverse = (
            each.masked_fill(barred, FAR) for each in (found.anywhere, found.local, found.reverse)
        )
        fit = found.fit * ~unused[..., None, None]
        return replace(found, anywhere=anywhere, local=local, reverse=reverse, fit=fit)

    def _match(self, patches: Patches, codes: Tensor, own_window: Tensor, frames: Frames) -> TokenMatches:
        views = self.patches
        similarity = codes[:, None] @ (views.codes.float() * views.cells.valid[..., None]).mT  # (B, V, N, N)
        nearest = arg_max(similarity)
        counterpart, comparable, fit = self._counterparts(patches, frames, similarity)

        photo = torch.arange(len(codes), device=codes.device).view(-1, 1, 1, 1)
        view = torch.arange(len(self), device=codes.device).view(-1, 1, 1)
        around, own, count = views.cells.window(RADIUS)[view[..., 0], counterpart], own_window[:, None], codes.shape[1]
        forward = similarity.gather(3, around)
        reverse = similarity.flatten(2).gather(2, (own * count + counterpart[..., None]).flatten(2)).view_as(forward)
        ours, theirs = (each.colour.flatten(2).float() / SUBCELLS for each in (patches, views))
        forward = (ours[:, None, :, None] - theirs[view, around]).norm(dim=4) - forward
        reverse = (ours[photo, own] - theirs[view, counterpart[..., None]]).norm(dim=4) - reverse
        cost = 1 + REACH_COST * offsets(RADIUS, codes.device).square().sum(1)
        local, reverse = ((each + cost).amin(3).masked_fill(~comparable, FAR) for each in (forward, reverse))
        anywhere = 1 - similarity.gather(3, nearest[..., None])[..., 0]
        return TokenMatches(anywhere, nearest, local, counterpart, reverse, fit)

    def _counterparts(self, patches: Patches, frames: Frames, similarity: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each token's place in each view (B, V, N), whether the view shows that place, and `fit`.

        For each frame the poses are used if they pair more similar tokens than the photos' own outlines do, so a wrong
        pose does no harm.
        """
        cells, (photos, views, count) = self.patches.cells, similarity.shape[:3]
        owner = frames.owner[:, None].expand(-1, views, -1)
        turn = self.frames.pose.turn / frames.pose.turn[:, None]
        shift = self.frames.pose.shift - turn * frames.pose.shift[:, None]
        posed = torch.view_as_real(turn.gather(2, owner) * patches.places[:, None] + shift.gather(2, owner))
        unposed = (patches.cells.xy / patches.cells.extent[:, None])[:, None] * cells.extent[:, None]
        index, inside = cells.index_at(torch.stack([posed, unposed]).movedim(2, 0).flatten(1, 3))
        index, inside = (each.view(views, 2, photos, count).movedim(0, 2) for each in (index, inside))

        alike = [similarity.gather(3, each[..., None])[..., 0] for each in index]
        member = F.one_hot(frames.owner, frames.known.shape[1]) * patches.cells.valid[..., None]
        weight = member.float() / member.sum(1, keepdim=True).clamp(min=1)
        # A token that the pose takes out of the view speaks for neither.
        fit = torch.stack([torch.where(inside[0], alike[0], alike[1]) @ weight, alike[1] @ weight], 3)
        known = frames.known[:, None] & self.frames.known
        fit[..., 0] *= known
        by_pose = ((fit[..., 0] > fit[..., 1]) & known).gather(2, owner)
        counterpart, view = torch.where(by_pose, index[0], index[1]), torch.arange(views, device=owner.device)[:, None]
        return counterpart, (inside[0] | ~by_pose) & cells.valid[view, counterpart], fit
