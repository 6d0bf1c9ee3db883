"""From clusters of tracks to objects: each is sought in every photo, and takes the tracks that move with it."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.hso.discovery.clusters import rigid_clusters
from hstorch.hso.discovery.pairs import Links
from hstorch.hso.discovery.tracks import MIN_PHOTOS, track_graph
from hstorch.hso.grouping import Groups, spectral_groups
from hstorch.hso.matching import MAX_NEIGHBOURS, nearest_neighbours
from hstorch.ops.geometry import Pose, square
from hstorch.ops.statistics import mean_of, median_of
from hstorch.runtime.workers import Workers
from hstorch.settings.hso import HsoSettings

ROUNDS = 2
MAX_SEEDS = 64
SEARCH_POINTS = 256
INSTANCES = (2, 6, 18)  # to look for, until there are no more
MIN_AGREEMENT = 0.7  # the share of a track's photos in which it must move with an object
TOGETHER = 0.85  # the share of photos in which two objects must keep still against each other to be one


@dataclass(frozen=True)
class Hypothesis:
    """An object while it is being discovered. Its points are in its own frame, with their middle at the origin."""

    tracks: Tensor  # (M,) the most popular first
    points: Keypoints  # (1, M)
    pose: Pose  # (photos, instances) the best instance first
    found: Tensor  # (photos, instances)
    matches: Tensor  # (photos,) of the best instance
    symmetric: bool = False  # about its origin, so that its angle means nothing

    @property
    def radius(self) -> Tensor:
        return square(self.points.place).median().sqrt()

    @property
    def photos(self) -> int:
        return int(self.found[:, 0].sum())


def discover(
    points: Keypoints, links: Links, tracks: Tensor, settings: HsoSettings, workers: Workers
) -> list[Hypothesis]:
    """The rigid things that are found in at least three photos, the largest first."""
    if len(tracks) < settings.min_matches:
        return []
    foreground, consistency, meetings = track_graph(tracks, points, links, settings)
    seeds = rigid_clusters(consistency, meetings, settings.min_mean, settings.max_variance, settings.min_matches)
    seen = _Observations.of(tracks, points)
    hypotheses = [
        _sought(*seen.in_best_photo(foreground[seed]), points, settings, workers) for seed in seeds[:MAX_SEEDS]
    ]
    for _ in range(ROUNDS):
        grown = _adopt(distinct(hypotheses, settings), seen, settings)
        hypotheses = [_sought(members, model, points, settings, workers) for members, model in grown]
    return distinct(hypotheses, settings)


@dataclass(frozen=True)
class _Observations:
    place: Tensor  # (photos, T)
    frame: Tensor  # (photos, T)
    valid: Tensor  # (photos, T)
    descriptors: Tensor  # (T, D) the mean

    @classmethod
    def of(cls, tracks: Tensor, points: Keypoints) -> "_Observations":
        index, valid = tracks.T.clamp(min=0), tracks.T >= 0
        total = torch.zeros(len(tracks), points.descriptors.shape[2], device=tracks.device)
        for descriptors, feature, here in zip(points.descriptors, index, valid, strict=True):
            total.addcmul_(descriptors[feature], here[:, None].float())
        return cls(points.place.gather(1, index), points.frame.gather(1, index), valid, total / valid.sum(0)[:, None])

    def in_best_photo(self, members: Tensor) -> tuple[Tensor, Keypoints]:
        photo = self.valid[:, members].sum(1).argmax()
        members = members[self.valid[photo, members]]
        return self.model(members, self.place[photo, members], self.frame[photo, members])

    def model(self, members: Tensor, place: Tensor, frame: Tensor) -> tuple[Tensor, Keypoints]:
        order = self.valid[:, members].sum(0).argsort(descending=True, stable=True)
        every = torch.ones_like(members, dtype=torch.bool)
        model = Keypoints(place - median_of(place, every), frame, self.descriptors[members], every)
        return members[order], model[order][None]


def _seek(model: Keypoints, photos: Keypoints, count: int, settings: HsoSettings) -> Groups:
    """(B, count) Instances of an object (1, M) in photos (B, N), the one with most matches first."""
    each = model.map(lambda values: values.expand(len(photos), *values.shape))
    neighbours = min(MAX_NEIGHBOURS, max(settings.neighbours, count))
    matches = nearest_neighbours(each, photos, neighbours, settings.consistency == "translation")
    groups = spectral_groups(matches, count, settings, one_to_one=False)
    order = groups.size.argsort(dim=1, descending=True, stable=True)
    return Groups(groups.pose.map(lambda values: values.gather(1, order)), groups.size.gather(1, order), groups.label)


def _sought(
    members: Tensor, model: Keypoints, points: Keypoints, settings: HsoSettings, workers: Workers
) -> Hypothesis:
    for count in INSTANCES:
        groups = Groups.cat(
            workers.over(partial(_seek, model[:, :SEARCH_POINTS], count=count, settings=settings), points)
        )
        found = (groups.size >= settings.min_matches) & (groups.size >= 0.3 * groups.size[:, :1])
        if found[:, -1].sum() <= found[:, 0].sum() / 3:
            break
    usual = median_of(groups.pose.turn[:, 0].log(), found[:, 0]).exp()  # so that lengths are those of a usual photo
    model = Keypoints(model.place * usual, model.frame * usual, model.descriptors, model.valid)
    return Hypothesis(members, model, Pose(groups.pose.turn / usual, groups.pose.shift), found, groups.size[:, 0])


def _adopt(hypotheses: list[Hypothesis], seen: _Observations, settings: HsoSettings) -> list[tuple[Tensor, Keypoints]]:
    """Gives each track to the object that explains it in most photos. A tie goes to the larger object."""
    votes, places, frames = [], [], []
    for hypothesis in hypotheses:
        distance = square(seen.place[..., None] - hypothesis.pose.shift[:, None])
        instance = distance.masked_fill(~hypothesis.found[:, None], torch.inf).argmin(2)
        turn, shift = hypothesis.pose.turn.gather(1, instance), hypothesis.pose.shift.gather(1, instance)
        local, valid = (seen.place - shift) / turn, seen.valid & hypothesis.found[:, :1]
        middle = median_of(local, valid)
        agrees = valid & (square(local - middle) < (1.5 * settings.tolerance) ** 2 + 0.03**2 * square(middle))
        count = agrees.sum(0)
        # A distant track must agree in most photos: a point of the backdrop agrees too while the object stands still.
        near = (middle.abs() < 3 * hypothesis.radius) | (count >= hypothesis.photos * 0.6)
        votes.append(count * (near & (count >= MIN_PHOTOS) & (count >= MIN_AGREEMENT * valid.sum(0))))
        places.append(mean_of(local, agrees, 0))
        frames.append(mean_of(seen.frame / turn, agrees, 0))
    if not hypotheses:
        return []
    most, owner = torch.stack(votes).max(0)
    members = [((owner == number) & (most > 0)).nonzero()[:, 0] for number in range(len(hypotheses))]
    return [
        seen.model(own, place[own], frame[own])
        for own, place, frame in zip(members, places, frames, strict=True)
        if len(own) >= settings.min_matches
    ]


def distinct(hypotheses: list[Hypothesis], settings: HsoSettings) -> list[Hypothesis]:
    """Drops the rare ones, and those that are a piece of a larger one."""
    kept: list[Hypothesis] = []
    for hypothesis in sorted(hypotheses, key=lambda hypothesis: -len(hypothesis.tracks) * hypothesis.photos):
        if hypothesis.photos >= MIN_PHOTOS and not any(_is_piece(hypothesis, whole, settings) for whole in kept):
            kept.append(hypothesis)
    return kept


def _is_piece(piece: Hypothesis, whole: Hypothesis, settings: HsoSettings) -> bool:
    both = piece.found[:, 0] & whole.found[:, 0]
    if both.sum() < max(MIN_PHOTOS, piece.photos / 2):
        return False
    ends = piece.pose[both].apply(torch.stack([piece.radius, -piece.radius]) * (not piece.symmetric))  # (P, K, 2)
    local = whole.pose[both][:, None].undo(ends[:, :, None])  # (P, K, K, 2)
    valid = piece.found[both][:, :, None] & whole.found[both][:, None]
    guess = local[:, 0, 0]
    distance = guess.mean(1).abs()
    overlapping = (distance < piece.radius + whole.radius) & (whole.radius < 3 * piece.radius)
    allowed = torch.maximum(settings.min_motion / 2 + 0.005 * distance, overlapping * 0.5 * whole.radius)
    error = square(local - guess[:, None, None, None]).amax(-1)
    still = ((error < allowed[:, None, None, None] ** 2) & valid).flatten(2).any(2)
    return bool(still.float().mean(1).max() >= TOGETHER)
