"""Builds an object's appearance model from the training photos in which it was found."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.anomaly.runs import is_held_out
from hstorch.hso.batch import Keypoints
from hstorch.hso.discovery.outlines import Outline
from hstorch.hso.localise.appearance import AppearanceModels
from hstorch.hso.localise.blobs import TokenClassifier
from hstorch.hso.localise.templates import SIDE, template_of
from hstorch.images.pixels import Pixels
from hstorch.ops.geometry import Pose, square, within
from hstorch.ops.statistics import mean_of, median_of
from hstorch.settings.hso import HsoSettings

TRACKED_SHARE = 0.7  # of an object's points; the others come from its unusual views


@dataclass(frozen=True)
class TrackedPhotos:
    """The training photos, with their tracks."""

    points: Keypoints  # (P, N)
    pixels: Pixels  # (P,)
    held_out: Tensor  # (P, 3)
    token_length: int  # with the classifier's bias; 0 without tokens
    tracks: Tensor  # (T, P)
    has_pixels: bool  # False for a user's points without their images


def describe(
    training: TrackedPhotos, outline: Outline, pose: Pose, found: Tensor, foreign: Tensor, settings: HsoSettings
) -> AppearanceModels:
    """The entry of one object, from its poses (P,) where it was found. `foreign` (T,) are other objects' tracks."""
    pose = Pose(pose.turn, pose.apply(outline.middle[None])[:, 0])
    template, usual = template_of(training.pixels, pose, found, outline.half, outline.mask)
    usual = usual * training.has_pixels
    if not len(training.tracks):
        none = AppearanceModels.none(training.points.descriptors.shape[2], found.device)
        return none.without_points(outline.half, template, outline.mask, usual)
    points, sources, matches = _points(training, outline, pose, found, foreign, settings)
    unpinned = torch.full((), -1, device=found.device), 0 * outline.half
    classifier = TokenClassifier.unused(training.token_length, found.device)
    return AppearanceModels(
        points, sources, outline.half, template, outline.mask, usual, matches, *unpinned, classifier
    )[None]


def pinned(entry: AppearanceModels, host: int, offset: Tensor) -> AppearanceModels:
    return replace(entry, host=torch.full_like(entry.host, host), offset=offset[None])


def _points(
    training: TrackedPhotos, outline: Outline, pose: Pose, found: Tensor, foreign: Tensor, settings: HsoSettings
) -> tuple[Keypoints, Tensor, Tensor]:
    """The points (M,), their sources (M, 2), and how many a photo usually shows."""
    every = training.points
    place, frame = pose.undo(every.place), every.frame / pose.turn[:, None]
    cell = (torch.view_as_real(place) / torch.view_as_real(outline.half) + 1) * SIDE / 2
    column, row = cell.long().clamp(0, SIDE - 1).unbind(2)
    inside = every.valid & found[:, None] & within(place, outline.half) & (outline.mask[row, column] > 0)

    index, tracked = training.tracks.T.clamp(min=0), training.tracks.T >= 0  # (P, T)
    seen, places = tracked & inside.gather(1, index) & ~foreign, place.gather(1, index)
    seen &= square(places - median_of(places, seen)) < (2 * settings.tolerance) ** 2
    best = seen.sum(0).argsort(descending=True, stable=True)[: round(TRACKED_SHARE * settings.object_points)]
    best = best[seen[:, best].sum(0) >= 2]
    spent = tracked & foreign
    spent[:, best] |= seen[:, best]
    seen, at = seen[:, best], index[:, best]
    photos = torch.arange(len(found), device=found.device)[:, None]
    descriptors = mean_of(every.descriptors[photos, at], seen[..., None], 0)
    tracks = Keypoints(
        mean_of(places[:, best], seen, 0), mean_of(frame.gather(1, at), seen, 0), descriptors, seen.any(0)
    )
    ends = torch.stack([(photos * seen).amax(0), torch.where(seen, photos, len(found)).amin(0)], 1)

    # The fewer tracks a view has, the more it needs points of its own. Within a view, the strongest come first.
    free = inside & (torch.zeros_like(inside, dtype=torch.long).scatter_add_(1, index, spent.long()) == 0)
    turn = torch.where(free, free.cumsum(1) * (seen.sum(1, keepdim=True) + 10.0), torch.inf)
    # A point that was seen once may be clutter, so there are at most two of them to a track.
    count = min(settings.object_points - len(best), 2 * len(best), int(free.sum()))
    single = turn.flatten().argsort(stable=True)[:count]
    photo, feature = single // turn.shape[1], single % turn.shape[1]
    singles = Keypoints(place, frame, every.descriptors, free)[photo, feature]

    # A track takes two photos, so one that is left with fewer once a photo is held out would not have been made.
    left = (~is_held_out(photos[:, 0], training.held_out)).float() @ seen.float()
    sources = torch.cat([torch.where(left.amin(0)[:, None] >= 2, -1, ends), photo[:, None].expand(-1, 2)])
    spare = settings.object_points - len(sources)
    points = Keypoints.cat([tracks, singles]).map(lambda values: F.pad(values, (0, 0) * (values.ndim - 1) + (0, spare)))
    return points, F.pad(sources, (0, 0, 0, spare), value=-1), median_of(seen.sum(1).float(), found).clamp(min=1)
