"""A scene's objects in a batch of photos, as the CRF has chosen them, for the checks to judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.bank import Frames, TokenMatches
from hstorch.anomaly.check import map_points
from hstorch.anomaly.patches import Patches
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.hierarchy.layout import offsets_of, present_pairs, scene_frame
from hstorch.hso.localise.crf import Potentials, choose
from hstorch.hso.localise.host import HostCopy
from hstorch.hso.localise.proposals import Proposals
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.symmetry import upright
from hstorch.hso.messages import called
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.geometry import Pose
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.runtime.arrays import to_numpy, to_numpys
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Sight:
    """The whole photos, or their crops of one window, as a memory sees them."""

    memory: int  # 0 for that of the whole photos, and then those of the close-ups
    patches: Patches  # (I,)
    frames: Frames  # (I,)
    photo: Tensor  # (I,)
    excess: Tensor  # (I, checks, N) by TOKEN_CHECKS
    anywhere: Tensor  # (I, V, N) as in TokenMatches
    places: Callable[[], Tensor]  # (I, N) complex, in the photos
    pasted: Callable[[Tensor], Tensor]  # takes values (I, C, N) to maps (I, C, MAP_SIDE, MAP_SIDE)

    @cached_property
    def from_good(self) -> Tensor:
        """(I, N) Each token's distance from the nearest."""
        return self.anywhere.amin(1)


@dataclass(frozen=True)
class Looks:
    """What tokens make of the photos."""

    patches: Patches  # of the whole photos
    matches: TokenMatches  # likewise
    scores: Tensor  # (B, checks + 1) by TOKEN_CHECKS, over the crops and tiles too, and then that of the ground
    maps: Tensor | None = None  # (B, checks + 1, MAP_SIDE, MAP_SIDE); not in training
    colours: Callable[[], Tensor] | None = None  # as in Evidence
    sights: Sequence[Sight] = ()  # not in training


@dataclass(frozen=True)
class Observation:
    """Offsets and angles are those of the first O' objects, which keep their places."""

    scene: Scene
    names: Sequence[str]
    batch: PhotoBatch
    proposals: Proposals
    chosen: Detections  # (B, O) with a score above 0 where the object is present
    confidence: Tensor  # (B, O)
    frame: Tensor  # (B,) complex: the scene's scale and angle
    looks: Looks | None = None

    @classmethod
    def of(
        cls,
        scene: Scene,
        names: Sequence[str],
        batch: PhotoBatch,
        proposals: Proposals,
        context: str,
        settings: HsoSettings,
    ) -> Self:
        placed, candidates = scene.structure.placed, proposals.candidates
        chosen, confidence, frame = localise(scene, candidates[:, :placed], batch.held_out, context, settings)
        loose = candidates[:, placed:, 0]
        chosen, confidence = Detections.cat([chosen, loose], 1), torch.cat([confidence, loose.score.abs().sigmoid()], 1)
        if scene.things is None:
            chosen = upright(scene.appearance, batch.pixels, chosen, frame)
        return cls(scene, names, batch, proposals, chosen, confidence, frame)

    @property
    def held_out(self) -> Tensor:
        return self.batch.held_out

    @property
    def matches(self) -> TokenMatches:
        assert self.looks is not None
        return self.looks.matches

    @cached_property
    def quality(self) -> Tensor:
        return self.batch.quality(self.scene.structure.region)

    @cached_property
    def present(self) -> Tensor:
        """(B, O)"""
        return self.chosen.score > 0

    @cached_property
    def extras(self) -> tuple[Detections, Tensor]:
        return self.proposals.extra_instances(self.chosen, self.scene.structure)

    @cached_property
    def placed(self) -> Detections:
        """(B, O')"""
        return self.chosen[:, : self.scene.structure.placed]

    @cached_property
    def located(self) -> Tensor:
        """(B, O') Where a place is exact enough to be judged.

        A component's is not once its product has turned, nor where look-alikes elsewhere have stretched its box.
        """
        placed, count = self.placed, self.scene.structure.placed
        sides = torch.view_as_real(placed.half) / torch.view_as_real(self.scene.appearance.half[:count])
        unsure = (sides.minimum(1 / sides) < WHOLE).any(2) | (self.angle_residual > 1).any(1, keepdim=True)
        return (
            (placed.score > 0)
            & (placed.aligned | (placed.visible >= WHOLE))
            & ~(self.scene.is_component[:count] & unsure)
        )

    @cached_property
    def offsets(self) -> Tensor:
        """(B, O', O' + 1) As in Layout."""
        return offsets_of(self.placed.pose.shift, self.frame)

    @cached_property
    def position_residual(self) -> Tensor:
        """(B, O', O' + 1) Of every offset between located objects."""
        return self.scene.layout.position_residual(self.offsets, self.held_out) * present_pairs(self.located)

    @cached_property
    def angles(self) -> Tensor:
        """(B, O') Radians, within the scene's frame."""
        return (self.placed.pose.turn / self.frame[:, None]).angle()

    @cached_property
    def angle_residual(self) -> Tensor:
        """(B, O') 0 where the angle is unknown."""
        known = (self.placed.score > 0) & self.placed.aligned
        return self.scene.layout.angle_residual(self.angles, self.held_out) * known

    @cached_property
    def judged_offsets(self) -> Tensor:
        """(B, O', O' + 1) The offsets that count: the steadiest across each internal node, and one in the photo."""
        return _judged(self.scene, present_pairs(self.located))

    @cached_property
    def out_of_distribution(self) -> Tensor:
        """(B,) Whether the objects say that the photo shows something else. Tokens know a scene without them."""
        layout, backdrop = self.scene.layout, self.scene.structure.backdrop
        if not self.present.shape[1] or self.looks is not None:
            return torch.zeros_like(self.frame, dtype=torch.bool)
        lost = ~self.present.any(1)
        if backdrop is None:
            return lost
        usual = layout.present[:, backdrop].sum() > 0.85 * layout.present.any(1).sum()
        return lost | (~self.present[:, backdrop] & usual)

    @cached_property
    def owners(self) -> Tensor:
        """(B, MAP_SIDE, MAP_SIDE) The smallest object at each place, or -1.

        A component counts where it belongs on its product, since a fault is no part of whichever one it looks like.
        """
        scene, chosen, points = self.scene, self.chosen, map_points(self.batch.pixels.extent)
        if scene.components is not None and (first := len(scene.rigid)):
            product, offsets = chosen[:, :1], scene.layout.usual_offsets()[first:, 0]
            pose = Pose(product.pose.turn.expand(-1, len(offsets)), product.pose[:, 0].apply(offsets))
            there = (product.score > 0).expand_as(pose.shift)
            parts = Detections.of(pose, scene.appearance.half[first:], there.float(), there, aligned=True)
            chosen = Detections.cat([chosen[:, :first], parts], 1)
        coarse = scene.appearance.smallest(scene.appearance.under(chosen, points[:, ::2, ::2].flatten(1)))
        return coarse.view_as(points[:, ::2, ::2]).repeat_interleave(2, 1).repeat_interleave(2, 2)

    @cached_property
    def host(self) -> HostCopy:
        layout, chosen, boxes = self.scene.layout, self.chosen, self.scene.appearance.boxes(self.chosen)
        of_photos = self.present, chosen.pose.shift, chosen.pose.turn, boxes, self.located, chosen.visible
        of_offsets = self.frame, self.position_residual, self.angles, self.angle_residual
        of_objects = self.extras[1], self.confidence, chosen.aligned, chosen.half
        of_scene = self.scene.appearance.half, self.scene.appearance.mask, layout.usual_offsets(), layout.log_area
        return HostCopy(self.scene.structure.backdrop, *to_numpys(*of_photos, *of_offsets, *of_objects, *of_scene))

    @cached_property
    def extents(self) -> NDArray[Any]:
        """(B, 2) Each photo's width and height."""
        return to_numpy(torch.view_as_real(self.batch.pixels.extent))

    def called(self, number: int) -> str:
        return called(self.names[number])

    def count(self, row: int, kind: int) -> int:
        members = self.scene.structure.members(kind)
        return int(self.host.present[row, members].sum() + self.host.extras[row, members].sum())


def localise(
    scene: Scene, candidates: Detections, held_out: Tensor, context: str, settings: HsoSettings
) -> tuple[Detections, Tensor, Tensor]:
    """Each object's place (B, O'), the belief in it, and the scene's frame (B,). Presence is decided here."""
    structure, count = scene.structure, candidates.score.shape[2]
    if not structure.placed:
        return candidates[:, :, 0], candidates.score[:, :, 0], torch.ones(len(held_out), device=held_out.device) + 0j
    frame = scene_frame(candidates[:, :, 0], scene.layout.turns)
    potentials = Potentials.of(candidates, frame, scene.layout, held_out)
    state, confidence = choose(potentials, structure.internal_nodes, structure.twins, context, settings)
    chosen = candidates.pick(state.clamp(max=count - 1)[..., None])[:, :, 0]
    present = (state < count) & (chosen.score > IMPOSSIBLE)
    chosen = replace(chosen, score=torch.where(present, chosen.score.clamp(min=1e-3), IMPOSSIBLE))
    return chosen, confidence, scene_frame(chosen, scene.layout.turns)


def frames_of(scene: Scene, patches: Patches, chosen: Detections) -> Frames:
    """The backdrop's, then one for each rigid object."""
    rigid, backdrop, none = scene.rigid, scene.structure.backdrop, Frames.none(patches.cells)
    chosen = chosen[:, : len(rigid)]
    known = (chosen.score > 0) & chosen.aligned
    first = (
        none if backdrop is None else replace(none, pose=chosen.pose[:, backdrop, None], known=known[:, backdrop, None])
    )
    on = chosen.covers(patches.places[:, None], 1.0) & ((chosen.score > 0) & rigid.in_front(backdrop))[..., None]
    owner = (1 + rigid.smallest(on)) * patches.cells.valid
    return Frames(owner, Pose.cat([first.pose, chosen.pose], 1), torch.cat([first.known, known], 1))


def _judged(scene: Scene, both: Tensor) -> Tensor:
    if not (objects := both.shape[1]):
        return both
    possible = (scene.across_nodes() & both[:, None]).flatten(2)
    # The largest object tells best whether the camera has moved.
    area = scene.layout.log_area.clone()
    area[:, -1] = -scene.appearance.half[:objects].abs()
    best = torch.where(possible, area.flatten(), torch.inf).argmin(2, keepdim=True)
    return (torch.zeros_like(possible).scatter_(2, best, True) & possible).any(1).view_as(both)
