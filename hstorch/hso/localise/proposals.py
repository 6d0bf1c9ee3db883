"""Each object's candidates, from whichever source finds it."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.batch import PhotoBatch
from hstorch.hso.hierarchy.structure import Structure
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.crf import twin_matrix
from hstorch.hso.localise.scene import Scene
from hstorch.hso.localise.search import find_candidates, with_parts
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import WHOLE, Detections
from hstorch.instances.things import Filled
from hstorch.ops.batch import Batch
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.settings.hso import HsoSettings


@dataclass(frozen=True)
class Proposals(Batch):
    candidates: Detections  # (B, O, K)
    filled: Filled | None  # where they are of things

    def with_components(self, scene: Scene, batch: PhotoBatch) -> "Proposals":
        if (components := scene.components) is None or batch.grid is None:
            return self
        found = components.find(components.members(components.codes(batch.grid), batch.grid.cells), batch.grid.cells)
        count = self.candidates.score.shape[2]
        return replace(self, candidates=Detections.cat([self.candidates, found.as_candidates(count)], 1))

    def extra_instances(self, chosen: Detections, structure: Structure) -> tuple[Detections, Tensor]:
        """The best whole instance (B, O) that no object of its kind took, and how many there are."""
        candidates, (batch, objects, count) = self.candidates, self.candidates.score.shape
        if self.filled is not None:
            others = objects - self.filled.extras.shape[1]
            return Detections.cat([self.filled.spare, chosen[:, objects - others :]], 1), F.pad(
                self.filled.extras, (0, others)
            )
        alike = twin_matrix(structure.twins, objects, chosen.score.device).view(objects, objects).fill_diagonal_(True)
        points = candidates.pose.shift.reshape(batch, 1, objects * count)
        taken = chosen.covers(points, 1.0).view(batch, objects, objects, count)
        taken = (taken & alike[..., None] & (chosen.score > 0)[..., None, None]).any(1)
        spare = (candidates.visible >= WHOLE) & (candidates.score > 0) & candidates.aligned & ~taken
        spare &= ~alike.tril(-1).any(1)[:, None]  # the first of several twins speaks for all
        return candidates.pick(spare.float().argmax(2, keepdim=True))[:, :, 0], spare.sum(2)


def propose(scene: Scene, batch: PhotoBatch, settings: HsoSettings) -> Proposals:
    """For the rigid objects."""
    if scene.things is not None and batch.grid is not None:
        filled = scene.things(batch.grid, batch.pixels)
        return Proposals(candidates_in(filled, scene.rigid, batch.pixels), filled)
    count = candidate_count(scene.structure.twins, settings)
    if not len(scene.rigid):
        return Proposals(Detections.none(len(batch), count, batch.held_out.device), None)
    return Proposals(find_candidates(scene.rigid, batch, count, settings), None)


def candidates_in(filled: Filled, appearance: AppearanceModels, pixels: Pixels) -> Detections:
    """(B, O, 1) For the slots, and for the user's boxes on them."""
    hosts = filled.chosen[:, appearance.host[filled.extras.shape[1] :]]
    unseen = replace(hosts, score=torch.full_like(hosts.score, IMPOSSIBLE))
    return with_parts(Detections.cat([filled.chosen, unseen], 1).as_candidates(1), appearance, pixels)


def candidate_count(twins: list[tuple[int, int]], settings: HsoSettings) -> int:
    """Identical objects share their candidates, so each twin takes one more."""
    ends = [number for pair in twins for number in pair]
    return settings.candidates + max(map(ends.count, ends), default=0)
