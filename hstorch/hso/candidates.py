"""Where each object might be, by appearance alone."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.hso.catalogue import Catalogue
from hstorch.hso.geometry import Keypoints, Pose, square, within
from hstorch.hso.matching import nearest_neighbours, spectral_groups
from hstorch.hso.pixels import Pyramid
from hstorch.hso.propagation import IMPOSSIBLE
from hstorch.hso.templates import agreement, cut_out
from hstorch.runtime.batch import Batch
from hstorch.settings.hso import HsoSettings

# Matches and agreeing pixels add up to a candidate's support. Either of these alone gives a support of 1.
ENOUGH_MATCHES, ENOUGH_VISIBLE = 7.0, 0.4
CHANCE = 0.85  # the support that clutter reaches. No context makes a candidate of less.
EVEN, CONVINCING = 1.15, 1.5  # where presence and absence are equally likely, and where more support adds nothing
WHOLE = 0.7  # the visible share from which a candidate is an instance, and not a piece of one


@dataclass(frozen=True)
class Candidates(Batch):
    pose: Pose  # (B, O, K), or (B, O) once one has been chosen
    half: Tensor  # complex: half the box's sides, in the object's frame
    matches: Tensor
    visible: Tensor
    score: Tensor  # log-odds against absence
    aligned: Tensor  # whether the pose is exact, so that its angle and its pixels mean something

    def pick(self, index: Tensor) -> "Candidates":
        return self.map(lambda values: values.gather(2, index))

    def ranked(self) -> "Candidates":
        """The best first. One that lies on a better one of its object is ruled out."""
        best = self.pick(self.score.argsort(dim=2, descending=True, stable=True))
        repeated = (best.covers(best.pose.shift[:, :, None], 0.9) & (best.score[..., None] > IMPOSSIBLE)).triu(1).any(2)
        best = replace(best, score=best.score.masked_fill(repeated, IMPOSSIBLE))
        return best.pick(best.score.argsort(dim=2, descending=True, stable=True))

    def covers(self, points: Tensor, share: float) -> Tensor:
        """Which points (..., N) lie in the middle `share` of the boxes (...)."""
        return within(self.pose.undo(points), share * self.half[..., None])


def find_candidates(
    catalogue: Catalogue, points: Keypoints, photos: Pyramid, held_out: Tensor, count: int, settings: HsoSettings
) -> Candidates:
    """(B, O, K) `held_out` (B,) names the training photo that each one is, whose own points go unused, or is -2."""
    models = catalogue.points.map(lambda values: values.expand(len(points), *values.shape))
    models = replace(models, valid=models.valid & (catalogue.sources != held_out.view(-1, 1, 1, 1)).all(3))
    neighbours = min(8, max(settings.neighbours + 1, count - settings.candidates + 2))
    matches = nearest_neighbours(models, points, neighbours, settings.consistency == "translation")
    groups = spectral_groups(matches, count, settings, one_to_one=False)
    groups = groups.map(lambda values: values.unflatten(0, (len(points), len(catalogue))))
    found = verified(catalogue, photos, groups.pose, groups.size).ranked()

    # A part that keeps still on its host is also looked for where the host says, so it needs no features.
    host = found[:, catalogue.host.clamp(min=0), :1]
    pose = Pose(host.pose.turn, host.pose.turn * catalogue.offset[:, None] + host.pose.shift)
    in_place = verified(catalogue, photos, pose, torch.zeros_like(host.matches))
    possible = (catalogue.host[:, None] >= 0) & (host.score > 0)
    in_place = replace(in_place, score=torch.where(possible, in_place.score, IMPOSSIBLE))
    return Candidates.cat([found, in_place], 2).ranked()[:, :, :count]


def verified(catalogue: Catalogue, photos: Pyramid, pose: Pose, matches: Tensor) -> Candidates:
    """Scores poses (B, O, K) by their matches and by the pixels under them."""
    half = catalogue.half[:, None].expand(matches.shape)
    patches = cut_out(photos, pose.map(lambda values: values.flatten(1)), half[0].flatten())
    agrees = agreement(patches.unflatten(1, half.shape[1:]), catalogue.template[:, None], catalogue.mask[:, None])
    usual = catalogue.usual_agreement[:, None]
    visible = torch.where(usual > 0, agrees / usual, matches / catalogue.usual_matches[:, None]).clamp(max=1)
    # A box that has shrunk to a few pixels agrees with any smooth patch.
    support = matches / ENOUGH_MATCHES + visible / ENOUGH_VISIBLE * (square(pose.turn) > 0.1)
    return Candidates(
        pose, half, matches, visible, log_odds(support, visible), torch.ones_like(matches, dtype=torch.bool)
    )


def log_odds(support: Tensor, visible: Tensor) -> Tensor:
    """Pieces of an object score much alike, so context chooses among them. A whole one outweighs any context."""
    score = 12 * (support.clamp(max=CONVINCING) - EVEN) + 3 * visible + 48 * (visible - 0.5).relu()
    return torch.where(support >= CHANCE, score, IMPOSSIBLE)
