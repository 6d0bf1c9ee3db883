"""Brings photos into an object's frame and light."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.flow import block_flow, smooth_flow
from hstorch.anomaly.lighting import BLACK, relight, smooth_basis
from hstorch.hso.batch import region_of
from hstorch.hso.detections import Detections
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.observation import Observation
from hstorch.images.pixels import Pixels
from hstorch.ops.filters import smooth
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, within
from hstorch.settings.hso import HsoSettings

CELL = 2  # pixels of a reference model that are judged as one
FLOW_STEPS = 2
MAX_REACH = 8  # pixels of a reference model


@dataclass(frozen=True)
class ReferenceView:
    """One object, or the whole backdrop, in its own frame."""

    owner: Tensor = saved("owner")  # () an object, or -1 for the frame of the photo itself
    whole_photo: Tensor = saved("whole_photo")  # () whether it is the backdrop
    middle: Tensor = saved("middle")  # () complex
    half: Tensor = saved("half")  # () complex
    reference: Tensor = saved("reference")  # (3, h, w) the median view
    inside: Tensor = saved("inside")  # (h, w)

    @property
    def points(self) -> Tensor:
        """(h, w) complex"""
        return lattice(self.half, *self.inside.shape) + self.middle


@dataclass(frozen=True)
class Setup:
    """What every reference model of a scene shares."""

    in_front: Tensor  # (O,) the objects that can hide another
    region: Tensor  # (2,) complex: the middle and the half sides of the region of interest
    shift: float  # how far an area may move without having changed


@dataclass(frozen=True)
class Placement:
    """What a reference model needs to know about some photos."""

    owner: Tensor  # ()
    chosen: Detections  # (B, O)
    photos: Pixels
    setup: Setup

    @classmethod
    def of(cls, owner: Tensor, seen: Observation, settings: HsoSettings) -> Self:
        setup = setup_of(seen.scene.appearance, seen.scene.structure, settings)
        return cls(owner, seen.chosen, seen.batch.pixels, setup)

    def __getitem__(self, index: Tensor) -> "Placement":
        return replace(self, chosen=self.chosen[index], photos=self.photos[index])

    @cached_property
    def own(self) -> Detections:
        """The owner's detection; a blank for the photo's own frame."""
        return self.chosen.map(lambda values: F.pad(values, (1, 0)).index_select(1, self.owner[None] + 1)[:, 0])

    @cached_property
    def pose(self) -> Pose:
        return Pose(torch.where(self.owner < 0, 1, self.own.pose.turn), self.own.pose.shift * (self.owner >= 0))

    @property
    def there(self) -> Tensor:
        """(B,) Whether the pose holds."""
        return (self.owner < 0) | ((self.own.score > 0) & self.own.aligned)

    @property
    def covering(self) -> Tensor:
        """(B, O) The objects that may hide the owner."""
        others = torch.arange(len(self.setup.in_front), device=self.owner.device) != self.owner
        return (self.chosen.score > 0) & self.setup.in_front & others

    @property
    def reach(self) -> int:
        return min(MAX_REACH, round(self.setup.shift / self.photos.pitch))


def setup_of(appearance: AppearanceModels, structure: Structure, settings: HsoSettings) -> Setup:
    return Setup(
        appearance.in_front(structure.backdrop),
        region_of(structure.region, appearance.host.device),
        settings.min_motion,
    )


def aligned_views(model: ReferenceView, placement: Placement) -> tuple[Tensor, Tensor, Tensor]:
    """The photos in the reference's frame and light (B, 3, h, w), which pixels count, and what white has become."""
    height, width = model.inside.shape
    local, reference = lattice(model.half, height, width), model.reference.mean(0)
    points = placement.pose.apply((local + model.middle).flatten()).view(-1, height, width)
    pitch = (2 * model.half.real / width * placement.pose.turn)[:, None, None]
    known, pixels = known_points(placement, points), sampled(placement, points)
    usable, basis = known & model.inside, smooth_basis(local / model.half.abs())
    lit, _ = relight(pixels, model.reference, usable, local, model.whole_photo)
    gain = (lit.mean(1) + BLACK) / (pixels.mean(1) + BLACK)
    gain = F.interpolate(smooth(F.avg_pool2d(gain[:, None], 4), 1.5), (height, width), mode="bilinear")[:, 0]
    for step in range(FLOW_STEPS + 1):
        grey = (pixels.mean(1) + BLACK) * gain - BLACK
        if step < FLOW_STEPS:
            points = points + pitch * smooth_flow(grey, reference, usable, basis)
        else:
            points = points + pitch * block_flow(grey, reference, usable, placement.reach)
        pixels = sampled(placement, points)
    lit, ceiling = relight(pixels, model.reference, usable, local, model.whole_photo)
    return lit, known & placement.photos.holds(points), ceiling


def sampled(placement: Placement, points: Tensor) -> Tensor:
    pitch = placement.photos.pitch * placement.pose.turn.abs()
    return placement.photos.sample(points[:, None], pitch[:, None])[:, 0]


def known_points(placement: Placement, points: Tensor) -> Tensor:
    """Which points (B, h, w) are in the photo and the region of interest, and under no other object."""
    coarse, others = points[:, ::CELL, ::CELL], placement.chosen
    room = 1.1 * others.half + (1 + 1j) * 3 * placement.photos.pitch  # for its shadow, and errors of its outline
    under = within(others.pose.undo(coarse.flatten(1)[:, None]), room[..., None]) & placement.covering[..., None]
    free = ~under.any(1).view_as(coarse).repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)
    middle, half = placement.setup.region
    return free & placement.photos.holds(points) & within(points - middle, half) & placement.there[:, None, None]
