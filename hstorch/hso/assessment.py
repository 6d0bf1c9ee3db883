"""Finds the objects in a batch of photos, and measures everything that could be wrong with them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hstorch.hso.candidates import WHOLE, Candidates, find_candidates
from hstorch.hso.catalogue import Catalogue
from hstorch.hso.changes import Placement, Setup, change_map
from hstorch.hso.crf import Potentials, choose, twin_matrix
from hstorch.hso.deep import Tokens
from hstorch.hso.geometry import within
from hstorch.hso.layout import offsets_of, scene_frame
from hstorch.hso.propagation import IMPOSSIBLE
from hstorch.hso.scene import Scene, Structure
from hstorch.hso.shots import Shots
from hstorch.settings.hso import HsoSettings

RARE = 1.9  # nats: an absence or an extra instance raises an alarm if under 15% of the training photos had it
CERTAIN = 10.0  # nats: the most that one object says for its scene
OUT_OF_VIEW = 0.4  # of camera_shift: how deep a strip of the watched area may leave the photo, where a part could hide
FAMILIES = ("missing", "all_missing", "misplaced", "turned", "duplicate", "changed")


@dataclass(frozen=True)
class Assessment:
    """In each measure, 1 is the least that raises an alarm before calibration."""

    chosen: Candidates  # (B, O) with a score above 0 where the object is present
    confidence: Tensor  # (B, O)
    frame: Tensor  # (B,) complex
    absence: Tensor  # (B, O)
    strain: Tensor  # (B, O, O + 1) of every offset between present objects
    judged: Tensor  # (B, O, O + 1) the offsets that count: the most predictable across each fork, and one in the photo
    swing: Tensor  # (B, O)
    extra: Candidates  # (B, O) the best whole instance that no object accounts for
    surplus: Tensor  # (B, O)
    changes: list[Tensor]  # for each layer (B, h, w)
    drift: Tensor  # (B,) of the watched backdrop out of the photo
    evidence: Tensor  # (B,) the log-likelihood ratio of these objects in these places, against clutter
    stranger: Tensor  # (B,) whether the photo shows something else altogether

    def scores(self) -> Tensor:
        """(B, FAMILIES)"""
        misplaced = torch.maximum((self.strain * self.judged).amax((1, 2)), self.drift)
        changed = torch.stack([0 * self.drift, *(cells.amax((1, 2)) for cells in self.changes)]).amax(0)
        absence = self.absence.amax(1), self.absence.sum(1) / 2
        return torch.stack([*absence, misplaced, self.swing.amax(1), self.surplus.amax(1), changed], 1)


def in_region(shots: Shots, region: list[float]) -> Shots:
    """Without the points and tokens outside the region of interest."""
    (middle, half), points, tokens = region_of(region, shots.held_out.device), shots.points, shots.tokens
    points = replace(points, valid=points.valid & within(points.place - middle, half))
    return replace(
        shots, points=points, tokens=Tokens(tokens.descriptors * within(tokens.places - middle, half)[..., None])
    )


def region_of(region: list[float], device: torch.device) -> Tensor:
    """(2,) complex: its middle and its half sides."""
    first, last = complex(*region[:2]), complex(*region[2:])
    return torch.tensor([(first + last) / 2, (last - first) / 2], dtype=torch.complex64, device=device)


def candidate_count(structure: Structure, settings: HsoSettings) -> int:
    """Identical objects share their candidates, so each twin takes one more."""
    ends = [number for pair in structure.twins for number in pair]
    return settings.candidates + max(map(ends.count, ends), default=0)


def propose(scene: Scene, shots: Shots, settings: HsoSettings) -> Candidates:
    count = candidate_count(scene.structure, settings)
    return find_candidates(scene.catalogue, in_region(shots, scene.structure.region), count, settings)


def localise(
    scene: Scene, candidates: Candidates, held_out: Tensor, context: str, settings: HsoSettings
) -> tuple[Candidates, Tensor, Tensor]:
    """Each object's place (B, O), the belief in it, and the scene's frame (B,)."""
    structure, count = scene.structure, candidates.score.shape[2]
    frame = scene_frame(candidates[:, :, 0], scene.layout.turns)
    potentials = Potentials.of(candidates, frame, scene.layout, held_out)
    state, confidence = choose(potentials, structure.forks, structure.twins, context, settings)
    chosen = candidates.pick(state.clamp(max=count - 1)[..., None])[:, :, 0]
    present = (state < count) & (chosen.score > IMPOSSIBLE)
    chosen = replace(chosen, score=torch.where(present, chosen.score.clamp(min=1e-3), IMPOSSIBLE))
    return chosen, confidence, scene_frame(chosen, scene.layout.turns)


def assess(scene: Scene, candidates: Candidates, shots: Shots, context: str, settings: HsoSettings) -> Assessment:
    layout, structure, held_out = scene.layout, scene.structure, shots.held_out
    chosen, confidence, frame = localise(scene, candidates, held_out, context, settings)
    present = chosen.score > 0
    absence = layout.surprise(~layout.present, held_out) * ~present / RARE
    both = present[:, :, None] & torch.cat([present, torch.ones_like(present[:, :1])], 1)[:, None]
    offsets, judged = offsets_of(chosen.pose.shift, frame), _judged(scene, both)
    strain = layout.strain(offsets, held_out) * both
    swing = layout.swing((chosen.pose.turn / frame[:, None]).angle(), held_out) * present * chosen.aligned
    extra, extras = extra_instances(candidates, chosen, structure)
    surplus = layout.surprise(layout.extras >= extras[:, None], held_out) * (extras > 0) / RARE

    setup = setup_of(scene.catalogue, structure, settings)
    changes, drift = [], torch.zeros_like(frame.real)
    for layer in scene.layers:
        cells, beyond = change_map(layer, Placement(layer.owner, chosen, shots.pixels, setup), held_out)
        changes.append(cells)
        drift = torch.maximum(drift, beyond / (OUT_OF_VIEW * settings.camera_shift))

    stranger = ~present.any(1)
    if structure.backdrop is not None:
        usually_there = layout.present[:, structure.backdrop].sum() > 0.85 * layout.of_scene.sum()
        stranger |= ~present[:, structure.backdrop] & usually_there
    arrangement = (layout.log_ratio(offsets[..., None], held_out)[..., 0] * judged).sum((1, 2))
    evidence = (chosen.score.clamp(0, CERTAIN) - RARE * absence).sum(1) + arrangement
    measures = absence, strain, judged, swing, extra, surplus, changes, drift
    return Assessment(chosen, confidence, frame, *measures, evidence, stranger)


def setup_of(catalogue: Catalogue, structure: Structure, settings: HsoSettings) -> Setup:
    """Any object may pass in front of another, but for the backdrop, and a named part, which its host watches."""
    numbers = torch.arange(len(catalogue), device=catalogue.host.device)
    in_front = (catalogue.host < 0) & (numbers != (-1 if structure.backdrop is None else structure.backdrop))
    return Setup(in_front, region_of(structure.region, numbers.device), settings.min_motion)


def extra_instances(candidates: Candidates, chosen: Candidates, structure: Structure) -> tuple[Candidates, Tensor]:
    """The best whole candidate (B, O) that neither its object nor a twin took, and how many there are."""
    batch, objects, count = candidates.score.shape
    alike = twin_matrix(structure.twins, objects, chosen.score.device).fill_diagonal_(True)
    taken = chosen.covers(candidates.pose.shift.reshape(batch, 1, -1), 1.0).view(batch, objects, objects, count)
    taken = (taken & alike[..., None] & (chosen.score > 0)[..., None, None]).any(1)
    spare = (candidates.visible >= WHOLE) & (candidates.score > 0) & candidates.aligned & ~taken
    spare &= ~alike.tril(-1).any(1)[:, None]  # the first of several twins speaks for all
    return candidates.pick(spare.float().argmax(2, keepdim=True))[:, :, 0], spare.sum(2)


def _judged(scene: Scene, both: Tensor) -> Tensor:
    objects, forks = both.shape[1], scene.structure.forks
    across = torch.zeros(len(forks) + 1, objects, objects + 1, dtype=torch.bool, device="cpu")
    across[-1, :, -1] = True
    for number, fork in enumerate(forks):
        for first in fork.leaves[0]:
            across[number, first, list(fork.leaves[1])] = True
    possible = (across.to(both.device) & both[:, None]).flatten(2)
    area = scene.layout.log_area.clone()
    area[:, -1] = -scene.catalogue.half.abs()  # the largest object tells best whether the camera has moved
    best = torch.where(possible, area.flatten(), torch.inf).argmin(2, keepdim=True)
    return (torch.zeros_like(possible).scatter_(2, best, True) & possible).any(1).view_as(both)
