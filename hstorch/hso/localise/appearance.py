"""What each object looks like: features from all its views, a template and a classifier of tokens."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.hso.localise.blobs import TokenClassifier
from hstorch.hso.localise.templates import SIDE
from hstorch.instances.detections import Detections
from hstorch.ops.batch import Batch
from hstorch.ops.constants import kept
from hstorch.ops.flat import saved
from hstorch.ops.geometry import bounds, lattice


@dataclass(frozen=True)
class AppearanceModels(Batch):
    """An object's frame has its origin in the middle of its box, and the size and angle that it usually has."""

    points: Keypoints = saved("points")  # (O, M)
    sources: Tensor = saved("sources")  # (O, M, 2) the training photos without which a point would be unknown, or -1
    half: Tensor = saved("half")  # (O,) complex: half the box's width and height
    template: Tensor = saved("template")  # (O, 3, SIDE, SIDE)
    mask: Tensor = saved("mask")  # (O, SIDE, SIDE)
    usual_agreement: Tensor = saved("usual_agreement")  # (O,) with the template; 0 where there are no pixels to compare
    usual_matches: Tensor = saved("usual_matches")  # (O,)
    host: Tensor = saved("host")  # (O,) for a named part that keeps still, the object that it is a part of; else -1
    offset: Tensor = saved("offset")  # (O,) complex: its place on the host
    classifier: TokenClassifier = saved("recogniser")  # (O,)

    @classmethod
    def none(cls, dimensions: int, device: torch.device) -> Self:
        def empty(*shape: int) -> Tensor:
            return torch.zeros(0, *shape, device=device)

        points = Keypoints(empty(1) + 0j, empty(1) + 0j, empty(1, dimensions), empty(1) > 0)
        looks = empty(3, SIDE, SIDE), empty(SIDE, SIDE), empty(), empty()
        classifier = TokenClassifier.unused(0, device)[None][:0]
        return cls(points, empty(1, 2).long(), empty() + 0j, *looks, empty().long(), empty() + 0j, classifier)

    def without_points(self, half: Tensor, template: Tensor, mask: Tensor, usual_agreement: Tensor) -> Self:
        """An entry that can join these, for an object that is found otherwise."""
        blank = self.map(lambda values: values.new_zeros(1, *values.shape[1:]))
        unused = TokenClassifier.unused(self.classifier.weights.shape[2], half.device)[None]
        blank = replace(blank, usual_matches=blank.usual_matches + 1, host=blank.host - 1, classifier=unused)
        return replace(
            blank, half=half[None], template=template[None], mask=mask[None], usual_agreement=usual_agreement[None]
        )

    @cached_property
    def has_points(self) -> bool:
        return bool(self.points.valid.any())

    @cached_property
    def has_parts(self) -> bool:
        return bool((self.host >= 0).any())

    @kept
    def in_front(self, backdrop: int | None) -> Tensor:
        """(O,) The objects that may pass before another: all but the backdrop and the named parts of a host."""
        numbers = torch.arange(len(self), device=self.host.device)
        return (self.host < 0) & (numbers != (-1 if backdrop is None else backdrop))

    def under(self, chosen: Detections, points: Tensor) -> Tensor:
        """(B, O, N) Which of the objects that are there (B, O) lie at points (B, N)."""
        local = torch.view_as_real(chosen.pose.undo(points[:, None])) / torch.view_as_real(chosen.half)[:, :, None]
        column, row = ((local + 1) * SIDE / 2).long().clamp(0, SIDE - 1).unbind(3)
        on_mask = self.mask[torch.arange(len(self), device=row.device)[:, None], row, column] > 0
        # The outline that points gave doesn't hold where they gave no pose.
        on_mask |= (~chosen.aligned & self.points.valid.any(1))[..., None]
        return (local.abs() <= 1).all(3) & on_mask & (chosen.score > 0)[..., None]

    def boxes(self, chosen: Detections) -> Tensor:
        """(B, O, 4) Upright, around the masks. The box around a turned rectangle would be far too wide."""
        cells = lattice(chosen.half * SIDE / (SIDE - 1), SIDE, SIDE)
        return bounds(chosen.pose.apply((cells * ((self.mask > 0) | ~chosen.aligned[..., None, None])).flatten(2)))

    def smallest(self, under: Tensor) -> Tensor:
        """(B, N) The smallest of the objects (B, O, N) at each point, or -1."""
        sizes = torch.where(under, (self.half.real * self.half.imag)[:, None], torch.inf)
        return F.pad(sizes, (0, 0, 1, 0), value=1e9).argmin(1) - 1
