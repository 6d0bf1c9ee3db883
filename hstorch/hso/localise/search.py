"""Where each object might be, by appearance alone (section 6.1.1 of the hSO paper)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import is_held_out
from hstorch.hso.batch import PhotoBatch
from hstorch.hso.grouping import spectral_groups
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.blobs import TokenClassifier, Tokens, contested, find_blobs, responses
from hstorch.hso.localise.templates import SIDE, agreement, cut_out
from hstorch.hso.matching import MAX_NEIGHBOURS, nearest_neighbours
from hstorch.images.pixels import Pixels
from hstorch.instances.detections import WHOLE, Detections
from hstorch.ops.geometry import Pose, lattice, square
from hstorch.ops.propagation import IMPOSSIBLE
from hstorch.ops.statistics import mean_of
from hstorch.settings.hso import HsoSettings

# Matches and agreeing pixels add up to a candidate's support. Either of these alone gives a support of 1.
ENOUGH_MATCHES, ENOUGH_VISIBLE = 7.0, 0.4
CHANCE = 0.85  # the support that clutter reaches. No context makes a candidate of less.
EVEN, CONVINCING = 1.15, 1.5  # where presence and absence are equally likely, and where more support adds nothing


def find_candidates(appearance: AppearanceModels, batch: PhotoBatch, count: int, settings: HsoSettings) -> Detections:
    """(B, O, count) The best first."""
    points, photos, held_out = batch.points, batch.pixels, batch.held_out
    models = appearance.points.map(lambda values: values.expand(len(points), *values.shape))
    models = replace(models, valid=models.valid & ~is_held_out(appearance.sources, held_out).any(3))
    neighbours = min(MAX_NEIGHBOURS, max(settings.neighbours + 1, count - settings.candidates + 2))
    matches = nearest_neighbours(models, points, neighbours, settings.consistency == "translation")
    groups = spectral_groups(matches, count, settings, one_to_one=False)
    groups = groups.map(lambda values: values.unflatten(0, (len(points), len(appearance))))
    found, cells = verified(appearance, photos, groups.pose, groups.size)
    if len(appearance) > 1:
        found = _explained_away(found, cells, matches.end, groups.label)
    return with_blobs(with_parts(scored(found).ranked(), appearance, photos), appearance.classifier, batch)


def with_parts(found: Detections, appearance: AppearanceModels, photos: Pixels) -> Detections:
    """A part that keeps still on its host is also looked for where the host says, so it needs no features."""
    if not appearance.has_parts:
        return found
    host = found[:, appearance.host.clamp(min=0), :1]
    pose = Pose(host.pose.turn, host.pose.turn * appearance.offset[:, None] + host.pose.shift)
    in_place = scored(verified(appearance, photos, pose, torch.zeros_like(host.matches))[0])
    possible = (appearance.host[:, None] >= 0) & (host.score > 0)
    in_place = replace(in_place, score=torch.where(possible, in_place.score, IMPOSSIBLE))
    return Detections.cat([found, in_place], 2).ranked()[:, :, : found.score.shape[2]]


def with_blobs(found: Detections, classifier: TokenClassifier, batch: PhotoBatch, compete: bool = True) -> Detections:
    """Adds the blobs of tokens: ahead of the points for an object with many sides, and otherwise behind them."""
    if not classifier.helps:
        return found
    tokens, used = Tokens.of(batch), classifier.least_peak.isfinite()[:, None, None]
    response = responses(classifier.weights, tokens, batch.held_out) * used
    blobs, leads = (
        find_blobs(contested(response) if compete else response, tokens.places),
        classifier.leads[:, None],
    )
    strength = blobs.peak / classifier.usual_peak[:, None]
    turn = (blobs.half.real * blobs.half.imag / classifier.usual_area[:, None]).clamp(min=1e-4).sqrt() + 0j
    score = torch.where(leads, 3 + 25 * strength.clamp(max=1.2) ** 2, 1 + strength)
    score = score.masked_fill(blobs.peak <= classifier.least_peak[:, None], IMPOSSIBLE)
    none = torch.zeros_like(found.matches[:, :, :1]).expand(score.shape)
    seen = Detections(Pose(turn, blobs.middle), blobs.half / turn, none, strength.clamp(0, 1), score, none > 0)

    # For an object seen from many sides, matched points cover one side only, so their box and angle mislead.
    on_blob = (seen.covers(found.pose.shift[:, :, None], 1.2) & (score[..., None] > 0)).any(2)
    fallback = found.score.clamp(max=2).masked_fill(on_blob | (found.matches < ENOUGH_MATCHES), IMPOSSIBLE)
    found = replace(found, score=torch.where(leads, fallback, found.score), aligned=found.aligned & ~leads)
    return Detections.cat([found, seen], 2).ranked()[:, :, : found.score.shape[2]]


def verified(appearance: AppearanceModels, photos: Pixels, pose: Pose, matches: Tensor) -> tuple[Detections, Tensor]:
    """How much of each object is visible at poses (B, O, K), and what each cell of its template adds to that."""
    half = appearance.half[:, None].expand(matches.shape)
    patches = cut_out(photos, pose.map(lambda values: values.flatten(1)), half[0].flatten())
    cells = agreement(patches.unflatten(1, half.shape[1:]), appearance.template[:, None], appearance.mask[:, None])
    usual = appearance.usual_agreement[:, None]
    visible = torch.where(usual > 0, cells.sum(3) / usual, matches / appearance.usual_matches[:, None]).clamp(max=1)
    return Detections(pose, half, matches, visible, visible, torch.ones_like(matches, dtype=torch.bool)), cells


def scored(candidates: Detections) -> Detections:
    """Pieces of an object score much alike, so context chooses among them. A whole one outweighs any context."""
    matches, visible = candidates.matches / ENOUGH_MATCHES, candidates.visible
    large = square(candidates.pose.turn) > 0.1  # a box that has shrunk to a few pixels agrees with any smooth patch
    support = matches.clamp(max=1) + matches.clamp(min=1).log() / 4 + visible / ENOUGH_VISIBLE * large
    score = 12 * (support.clamp(max=CONVINCING) - EVEN) + 3 * visible + 48 * (visible - 0.5).relu()
    return replace(candidates, score=torch.where(support >= CHANCE, score, IMPOSSIBLE))


def _explained_away(candidates: Detections, cells: Tensor, ends: Tensor, label: Tensor) -> Detections:
    """Takes from a piece the matches (B, O, L) and the cells that lie on another object: bottles look much alike."""
    piece = candidates.visible < WHOLE
    groups = torch.arange(piece.shape[2], device=label.device)[:, None]
    lost = ((label[:, :, None] == groups) & on_other_objects(candidates, ends.reshape_as(label))[:, :, None]).sum(3)
    coarse = F.avg_pool2d(cells.unflatten(3, (SIDE, SIDE)).flatten(0, 1), 4).view(*piece.shape, -1)
    places = candidates.pose.apply(lattice(candidates.half, SIDE // 4, SIDE // 4).flatten(3))
    taken = mean_of(on_other_objects(candidates, places.flatten(2)).view_as(places), coarse)
    matches = (candidates.matches - lost * piece).clamp(min=0)
    return replace(candidates, matches=matches, visible=candidates.visible * (1 - taken * piece))


def on_other_objects(candidates: Detections, points: Tensor) -> Tensor:
    """Which points (B, O, N) lie on the most visible instance of another object, if it is whole and of similar size."""
    best = candidates.pick(candidates.visible.argmax(2, keepdim=True))[:, :, 0]
    area = best.half.real * best.half.imag
    rivals = (best.visible >= WHOLE)[..., None] & (area[..., None] < 4 * area[:, None])
    rivals &= ~torch.eye(area.shape[1], dtype=torch.bool, device=area.device)
    covered = best.covers(points.flatten(1)[:, None], 0.9).unflatten(2, points.shape[1:])
    return (covered & rivals[..., None]).any(1)
