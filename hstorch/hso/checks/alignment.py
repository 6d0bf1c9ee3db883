"""Brings photos into an object's frame and light."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.differences import CELL
from hstorch.anomaly.flow import SmoothFlow, block_flow
from hstorch.anomaly.lighting import BLACK, Lighting
from hstorch.hso.batch import region_of
from hstorch.hso.localise.observation import Observation
from hstorch.hso.localise.scene import Scene
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import Detections
from hstorch.ops.filters import smooth
from hstorch.ops.flat import saved
from hstorch.ops.geometry import Pose, lattice, within
from hstorch.settings.hso import HsoSettings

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

    @cached_property
    def owner_id(self) -> int:
        return int(self.owner)

    @cached_property
    def is_backdrop(self) -> bool:
        return bool(self.whole_photo)

    @cached_property
    def points(self) -> Tensor:
        """(h, w) complex"""
        return lattice(self.half, *self.inside.shape) + self.middle

    @cached_property
    def pitch(self) -> Tensor:
        return 2 * self.half.real / self.inside.shape[1]

    @cached_property
    def grey(self) -> Tensor:
        """(h, w)"""
        return self.reference.mean(0)

    @cached_property
    def lighting(self) -> Lighting:
        return Lighting(self.reference, self.points - self.middle, self.is_backdrop)

    @cached_property
    def smooth_flow(self) -> SmoothFlow:
        return SmoothFlow(self.grey, (self.points - self.middle) / self.half.abs())


@dataclass(frozen=True)
class Setup:
    """What every reference model of a scene shares."""

    in_front: Tensor  # (O,) the objects that can hide another
    region: Tensor  # (2,) complex: the middle and the half sides of the region of interest
    shift: float  # how far an area may move without having changed
    ignores: Callable[[Detections, Tensor, float], Tensor]  # as Scene's


@dataclass(frozen=True)
class Placement:
    """What a reference model needs to know about some photos."""

    owner: int
    chosen: Detections  # (B, O)
    photos: Pixels
    setup: Setup

    @classmethod
    def of(cls, owner: int, seen: Observation, settings: HsoSettings) -> Self:
        setup = setup_of(seen.scene, settings)
        return cls(owner, seen.chosen, seen.batch.pixels, setup)

    def __getitem__(self, index: Tensor) -> "Placement":
        return replace(self, chosen=self.chosen[index], photos=self.photos[index])

    @cached_property
    def pose(self) -> Pose:
        if self.owner < 0:
            return Pose(torch.ones_like(self.photos.extent), torch.zeros_like(self.photos.extent))
        return self.chosen.pose[:, self.owner]

    @cached_property
    def there(self) -> Tensor:
        """(B,) Whether the pose holds."""
        if self.owner < 0:
            return torch.ones_like(self.photos.extent, dtype=torch.bool)
        return (self.chosen.score[:, self.owner] > 0) & self.chosen.aligned[:, self.owner]

    @cached_property
    def level(self) -> tuple[Tensor, Tensor]:
        """Of the photos' pyramid, for the owner's scale."""
        return self.photos.level(self.photos.pitch * self.pose.turn.abs()[:, None])

    @property
    def covering(self) -> Tensor:
        """(B, O) The objects that may hide the owner."""
        others = torch.arange(len(self.setup.in_front), device=self.there.device) != self.owner
        return (self.chosen.score > 0) & self.setup.in_front & others

    @property
    def reach(self) -> int:
        return min(MAX_REACH, round(self.setup.shift / self.photos.pitch))


def setup_of(scene: Scene, settings: HsoSettings) -> Setup:
    appearance, structure = scene.appearance, scene.structure
    region = region_of(structure.region, appearance.host.device)
    return Setup(appearance.in_front(structure.backdrop), region, settings.min_motion, scene.ignores)


def aligned_views(model: ReferenceView, placement: Placement) -> tuple[Tensor, Tensor, Tensor]:
    """The photos in the reference's frame and light (B, 3, h, w), which pixels count, and what white has become."""
    points = placement.pose.apply(model.points.flatten()).view(-1, *model.inside.shape)
    pitch = (model.pitch * placement.pose.turn).view(-1, 1, 1)
    known, pixels = known_points(placement, points), sampled(placement, points)
    usable = known & model.inside
    gain = smooth(model.lighting.block_gain(pixels, usable), 1.5)
    gain = F.interpolate(gain[:, None], model.inside.shape, mode="bilinear")[:, 0]
    for step in range(FLOW_STEPS + 1):
        grey = pixels.mean(1).add_(BLACK).mul_(gain).sub_(BLACK)
        last = step == FLOW_STEPS
        flow = block_flow(grey, model.grey, usable, placement.reach) if last else model.smooth_flow(grey, usable)
        pixels = sampled(placement, points.add_(flow.mul_(pitch)))
    lit, ceiling = model.lighting.relit(pixels, usable)
    return lit, known & placement.photos.holds(points), ceiling


def sampled(placement: Placement, points: Tensor) -> Tensor:
    return placement.photos.on_level(points[:, None], *placement.level)[:, 0]


def known_points(placement: Placement, points: Tensor) -> Tensor:
    """Which points (B, h, w) are in the photo and the region of interest, and under no other object."""
    coarse, others = points[:, ::CELL, ::CELL], placement.chosen
    room = 1.1 * others.half + (1 + 1j) * 3 * placement.photos.pitch  # for its shadow, and errors of its outline
    under = within(others.pose.undo(coarse.flatten(1)[:, None]), room[..., None]) & placement.covering[..., None]
    hidden = under.any(1).view_as(coarse) | placement.setup.ignores(others, coarse, 3 * placement.photos.pitch)
    free = ~hidden.repeat_interleave(CELL, 1).repeat_interleave(CELL, 2)
    middle, half = placement.setup.region
    return free & placement.photos.holds(points) & within(points - middle, half) & placement.there[:, None, None]
