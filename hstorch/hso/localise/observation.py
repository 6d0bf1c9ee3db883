"""Finds a scene's objects in a batch of photos, for the checks to judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.bank import TokenMatches
from hstorch.anomaly.check import MAP_SIDE, Bounds, map_points
from hstorch.anomaly.patches import Patches
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.detections import WHOLE, Detections
from hstorch.hso.hierarchy.layout import offsets_of, present_pairs, scene_frame
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.crf import Potentials, choose, twin_matrix
from hstorch.hso.localise.host import HostCopy
from hstorch.hso.localise.memory import TokenMemory, TokenView
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.search import find_candidates
from hstorch.hso.localise.symmetry import upright
from hstorch.hso.messages import called
from hstorch.ops.constants import kept
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.runtime.arrays import sent, to_numpy, to_numpys
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Observation:
    scene: Scene
    names: Sequence[str]  # of the scene's objects, then of its components
    batch: PhotoBatch
    candidates: Detections  # (B, O, K)
    chosen: Detections  # (B, O) with a score above 0 where the object is present
    located: Tensor  # (B, O) where its place is exact enough to be judged
    confidence: Tensor  # (B, O)
    frame: Tensor  # (B,) complex: the scene's scale and angle
    tokens: TokenView | None = None

    @classmethod
    def of(
        cls,
        scene: Scene,
        names: Sequence[str],
        batch: PhotoBatch,
        candidates: Detections,
        context: str,
        settings: HsoSettings,
    ) -> Self:
        chosen, confidence, frame = localise(scene, candidates, batch.held_out, context, settings)
        chosen = upright(scene.appearance, batch.pixels, chosen, frame)
        return cls(scene, names, batch, candidates, chosen, chosen.score > 0, confidence, frame)

    def with_tokens(self, tokens: TokenView, memory: TokenMemory) -> Self:
        """Tokens have the last word on whether an object is there."""
        chosen, located = memory.verified(self.chosen, tokens, self.scene)
        return replace(self, chosen=chosen, located=located, tokens=tokens)

    @property
    def held_out(self) -> Tensor:
        return self.batch.held_out

    @property
    def patches(self) -> Patches:
        assert self.tokens is not None
        return self.tokens.patches

    @property
    def matches(self) -> TokenMatches:
        assert self.tokens is not None
        return self.tokens.matches

    @cached_property
    def quality(self) -> Tensor:
        return self.batch.quality(self.scene.structure.region)

    @cached_property
    def present(self) -> Tensor:
        """(B, O)"""
        return self.chosen.score > 0

    @kept
    def absence(self, gone: Tensor) -> Tensor:
        """(B, O) The surprise of each absent object, by the training photos (P, O) without it; 0 for a present one."""
        return self.scene.layout.surprise(gone, self.held_out) * ~self.present

    @cached_property
    def offsets(self) -> Tensor:
        """(B, O, O + 1) As in Layout."""
        return offsets_of(self.chosen.pose.shift, self.frame)

    @cached_property
    def position_residual(self) -> Tensor:
        """(B, O, O + 1) Of every offset between present objects."""
        return self.scene.layout.position_residual(self.offsets, self.held_out) * present_pairs(self.located)

    @cached_property
    def angles(self) -> Tensor:
        """(B, O) Radians, within the scene's frame."""
        return (self.chosen.pose.turn / self.frame[:, None]).angle()

    @cached_property
    def angle_residual(self) -> Tensor:
        """(B, O) 0 where the angle is unknown."""
        return self.scene.layout.angle_residual(self.angles, self.held_out) * self.present * self.chosen.aligned

    @cached_property
    def judged_offsets(self) -> Tensor:
        """(B, O, O + 1) The offsets that count: the steadiest across each internal node, and one in the photo."""
        return _judged(self.scene, present_pairs(self.located))

    @cached_property
    def out_of_distribution(self) -> Tensor:
        """(B,) Whether the objects say that the photo shows something else altogether."""
        layout, backdrop, objects = self.scene.layout, self.scene.structure.backdrop, self.present.shape[1]
        # Tokens know a scene without its objects, unless several objects are all that it has.
        if not objects or (self.tokens is not None and (objects < 2 or backdrop is not None)):
            return torch.zeros_like(self.frame, dtype=torch.bool)
        lost = ~self.present.any(1)
        if backdrop is None:
            return lost
        return lost | (~self.present[:, backdrop] & (layout.present[:, backdrop].sum() > 0.85 * layout.of_scene.sum()))

    @cached_property
    def host(self) -> HostCopy:
        layout, chosen = self.scene.layout, self.chosen
        of_photos = (
            self.present,
            chosen.pose.shift,
            chosen.pose.turn,
            chosen.boxes,
            self.located,
            chosen.visible,
            self.frame,
        )
        of_scene = self.scene.appearance.half, layout.usual_offsets(), layout.log_area
        arrays = to_numpys(*of_photos, self.position_residual, self.angles, self.angle_residual, *of_scene)
        return HostCopy(self.scene.structure.backdrop, *arrays)

    @cached_property
    def token_objects(self) -> Tensor:
        """(B, N) The id of each token's component, or else of its object; or -1."""
        assert self.tokens is not None
        objects, components = self.tokens.objects, self.tokens.components
        return (
            objects if components is None else torch.where(components >= 0, components + self.present.shape[1], objects)
        )

    def on_map(self, values: Tensor) -> NDArray[Any]:
        """(B, MAP_SIDE, MAP_SIDE) For each cell of a map, the value (B, N) of its token."""
        index, _ = self.patches.cells.index_at(torch.view_as_real(map_points(self.batch.pixels.extent)).flatten(1, 2))
        return to_numpy(values.gather(1, index)).reshape(-1, MAP_SIDE, MAP_SIDE)

    @cached_property
    def extents(self) -> NDArray[Any]:
        """(B, 2) Each photo's width and height."""
        return to_numpy(torch.view_as_real(self.batch.pixels.extent))

    def box_of(self, row: int, cells: NDArray[Any]) -> Bounds:
        """Around some cells (MAP_SIDE, MAP_SIDE) of one photo's map."""
        xy, size = np.argwhere(cells)[:, ::-1], self.extents[row] / MAP_SIDE
        return (*xy.min(0) * size, *(xy.max(0) + 1) * size)

    def called(self, number: int) -> str:
        return called(self.names[number])


def candidate_count(structure: Structure, settings: HsoSettings) -> int:
    """Identical objects share their candidates, so each twin takes one more."""
    ends = [number for pair in structure.twins for number in pair]
    return settings.candidates + max(map(ends.count, ends), default=0)


def propose(scene: Scene, batch: PhotoBatch, settings: HsoSettings) -> Detections:
    count = candidate_count(scene.structure, settings)
    if not len(scene.appearance):
        return Detections.none(len(batch), count, batch.held_out.device)
    return find_candidates(scene.appearance, batch.in_region(scene.structure.region), count, settings)


def localise(
    scene: Scene, candidates: Detections, held_out: Tensor, context: str, settings: HsoSettings
) -> tuple[Detections, Tensor, Tensor]:
    """Each object's place (B, O), the belief in it, and the scene's frame (B,)."""
    structure, count = scene.structure, candidates.score.shape[2]
    if not len(scene.appearance):
        return candidates[:, :, 0], candidates.score[:, :, 0], torch.ones(len(held_out), device=held_out.device) + 0j
    frame = scene_frame(candidates[:, :, 0], scene.layout.turns)
    potentials = Potentials.of(candidates, frame, scene.layout, held_out)
    state, confidence = choose(potentials, structure.internal_nodes, structure.twins, context, settings)
    chosen = candidates.pick(state.clamp(max=count - 1)[..., None])[:, :, 0]
    present = (state < count) & (chosen.score > IMPOSSIBLE)
    chosen = replace(chosen, score=torch.where(present, chosen.score.clamp(min=1e-3), IMPOSSIBLE))
    return chosen, confidence, scene_frame(chosen, scene.layout.turns)


def extra_instances(candidates: Detections, chosen: Detections, structure: Structure) -> tuple[Detections, Tensor]:
    """The best whole candidate (B, O) that neither its object nor a twin took, and how many there are."""
    batch, objects, count = candidates.score.shape
    alike = twin_matrix(structure.twins, objects, chosen.score.device).fill_diagonal_(True)
    taken = chosen.covers(candidates.pose.shift.reshape(batch, 1, -1), 1.0).view(batch, objects, objects, count)
    taken = (taken & alike[..., None] & (chosen.score > 0)[..., None, None]).any(1)
    spare = (candidates.visible >= WHOLE) & (candidates.score > 0) & candidates.aligned & ~taken
    spare &= ~alike.tril(-1).any(1)[:, None]  # the first of several twins speaks for all
    return candidates.pick(spare.float().argmax(2, keepdim=True))[:, :, 0], spare.sum(2)


def _judged(scene: Scene, both: Tensor) -> Tensor:
    objects, internal_nodes = both.shape[1], scene.structure.internal_nodes
    if not objects:
        return both
    across = torch.zeros(len(internal_nodes) + 1, objects, objects + 1, dtype=torch.bool, device="cpu")
    across[-1, :, -1] = True
    for number, node in enumerate(internal_nodes):
        for first in node.leaves[0]:
            across[number, first, list(node.leaves[1])] = True
    possible = (sent(across, both.device) & both[:, None]).flatten(2)
    area = scene.layout.log_area.clone()
    area[:, -1] = -scene.appearance.half.abs()  # the largest object tells best whether the camera has moved
    best = torch.where(possible, area.flatten(), torch.inf).argmin(2, keepdim=True)
    return (torch.zeros_like(possible).scatter_(2, best, True) & possible).any(1).view_as(both)
