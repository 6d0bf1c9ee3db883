"""The one form of whatever has a place, whichever source found it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from hstorch.ops.batch import Batch
from hstorch.ops.geometry import Pose, bounds, corners, within
from hstorch.ops.propagation import IMPOSSIBLE

WHOLE = 0.7  # the visible share from which a detection is an instance, and not a piece of one
CERTAIN = 20.0  # log-odds that outweigh any context


@dataclass(frozen=True)
class Detections(Batch):
    pose: Pose  # (B, O, K), or (B, O) once one has been chosen
    half: Tensor  # complex: half the box's sides, in the object's frame
    matches: Tensor
    visible: Tensor
    score: Tensor  # log-odds against absence
    aligned: Tensor  # whether the pose is exact, so that its angle and its pixels mean something

    @classmethod
    def none(cls, photos: int, count: int, device: torch.device) -> Self:
        """For a scene without objects."""
        real = torch.zeros(photos, 0, count, device=device)
        return cls(Pose(real + 1j, real + 0j), real + 0j, real, real, real, real > 0)

    @classmethod
    def of(cls, pose: Pose, half: Tensor, visible: Tensor, there: Tensor, aligned: bool) -> Self:
        """What was found without points, or is not `there`."""
        score = torch.where(there, CERTAIN, IMPOSSIBLE)
        return cls(pose, half.expand_as(there), torch.zeros_like(score), visible, score, there & aligned)

    def as_candidates(self, count: int) -> "Detections":
        """(B, O, count) From one detection (B, O) of each object; the others are impossible."""
        repeated = self.map(lambda values: values[..., None].expand(-1, -1, count))
        later = torch.arange(count, device=self.score.device) > 0
        return replace(repeated, score=repeated.score.masked_fill(later, IMPOSSIBLE))

    @property
    def boxes(self) -> Tensor:
        """(..., 4) Upright."""
        return bounds(self.pose.apply(corners(self.half)))

    def pick(self, index: Tensor) -> "Detections":
        return self.map(lambda values: values.gather(2, index))

    def ranked(self) -> "Detections":
        """The best first. One that lies on a better one of its object is ruled out."""
        # Of two poses for one instance, that with more matches is the more exact.
        best = self.pick((self.score + 3 * self.matches.log1p()).argsort(dim=2, descending=True, stable=True))
        repeated = (best.covers(best.pose.shift[:, :, None], 0.9) & (best.score[..., None] > IMPOSSIBLE)).triu(1).any(2)
        best = replace(best, score=best.score.masked_fill(repeated, IMPOSSIBLE))
        return best.pick(best.score.argsort(dim=2, descending=True, stable=True))

    def covers(self, points: Tensor, share: float) -> Tensor:
        """Which points (..., N) lie in the middle `share` of the boxes (...)."""
        return within(self.pose.undo(points), share * self.half[..., None])
