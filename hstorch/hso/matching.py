"""Correspondences by spectral matching, after Leordeanu and Hebert (section 4.2 of the hSO paper)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from hstorch.hso.batch import Keypoints
from hstorch.ops.batch import Batch
from hstorch.ops.geometry import Pose, fit_pose, square
from hstorch.ops.statistics import TINY, mean_of
from hstorch.settings.hso import HsoSettings

POOL = 3072  # the most distinctive matches of a pair; the others are nearly all wrong
COLUMNS = 48  # each feature's similarities are folded into these, so that only their maxima need ranking
CHANCE_RANK = 8  # a neighbour this far down shows how near chance comes, even among identical parts
CPU_TABLE, GPU_TABLE = 2**21, 2**27  # entries of the distance matrix at once
MAX_NEIGHBOURS = 12
POWER_STEPS = 6
PARTNERS = 12  # matches that are each tried with the seed, as a two-point fit
BEND = 0.015  # how far perspective takes a point from the similarity, by its distance from the group's middle
FRAME_ERROR = 0.5  # how far one keypoint's size and angle may be from its group's
SCALES = (0.2, 5.0)


@dataclass(frozen=True)
class Matches(Batch):
    """Tentative, the most distinctive first."""

    source: Tensor  # (B, L) indices
    target: Tensor  # (B, L)
    start: Tensor  # (B, L) complex places
    end: Tensor  # (B, L)
    turn: Tensor  # (B, L) complex: the rotation and scaling that the two keypoints imply
    ratio: Tensor  # (B, L) the distance of the descriptors over that of chance; infinite for padding

    def pick(self, index: Tensor) -> "Matches":
        return self.map(lambda values: values.gather(1, index))


@dataclass(frozen=True)
class Groups(Batch):
    """Sets of matches that move as one rigid thing."""

    pose: Pose  # (B, G)
    size: Tensor  # (B, G)
    label: Tensor  # (B, L) each match's group, or -1


def nearest_neighbours(source: Keypoints, target: Keypoints, count: int, translation: bool) -> Matches:
    """(B * O, L) For each feature of sources (B, O, M), up to `count` neighbours in the target (B, N).

    No two come from the same column of the fold, which loses one second neighbour in COLUMNS.
    """
    spare = -target.valid.shape[1] % COLUMNS
    bias = torch.where(target.valid, -target.descriptors.square().sum(2) / 2, -torch.inf)
    bias, others = F.pad(bias, (0, spare), value=-torch.inf)[:, None], F.pad(target.descriptors, (0, 0, 0, spare)).mT
    distances, indices = [], []
    step = max(16, (CPU_TABLE if bias.is_cpu else GPU_TABLE) // bias.numel())
    for rows in source.descriptors.flatten(1, 2).split(step, 1):
        table = torch.baddbmm(bias, rows, others).unflatten(2, (-1, COLUMNS))
        best, column = table.amax(2).topk(count + CHANCE_RANK)
        column = column[..., :count]
        height = table.gather(3, column[:, :, None].expand(-1, -1, table.shape[2], -1)).argmax(2)
        indices.append(height * COLUMNS + column)
        distances.append((rows.square().sum(2, keepdim=True) - 2 * best).clamp(min=0))
    source = source.map(lambda values: values.flatten(0, 1))
    distance = torch.cat(distances, 1).view(*source.valid.shape, -1)
    chance = distance.nan_to_num(posinf=0).amax(2, keepdim=True)
    ratio = torch.where(source.valid[..., None], (distance[..., :count] + TINY) / (chance + TINY), torch.inf)
    ratio, order = (values[:, :POOL] for values in ratio.flatten(1).sort(stable=True))
    here = order // count
    there = torch.cat(indices, 1).view(len(here), -1).gather(1, order).clamp(max=target.valid.shape[1] - 1)
    end, after = (values.gather(1, there.reshape(len(target), -1)).view_as(there) for values in target.values()[:2])
    before = source.frame.gather(1, here)
    turn = torch.where((before == 0) | (after == 0) | translation, 1, after / before)
    return Matches(here, there, source.place.gather(1, here), end, turn, ratio.sqrt())


def consistency(start: Tensor, end: Tensor, turn: Tensor, tolerance: float, slack: float) -> Tensor:
    """(..., K, K) How well each of two matches predicts where the other ends, from 0 to 1, by the worse of the two.

    One keypoint's size and angle are noisy, so the tolerance grows with distance by `slack`.
    """
    dx, dy, du, dv = (v[..., None, :] - v[..., None] for v in (start.real, start.imag, end.real, end.imag))
    cos, sin = turn.real[..., None], turn.imag[..., None]
    allowed = (du * du).addcmul_(dv, dv).mul_(-(slack**2)).sub_(tolerance**2)
    du.addcmul_(cos, dx, value=-1).addcmul_(sin, dy)
    dv.addcmul_(sin, dx, value=-1).addcmul_(cos, dy, value=-1)
    error = du.square_().addcmul_(dv, dv)
    return torch.maximum(error, error.mT).div_(allowed).clamp_(min=-20).exp_()  # denormal numbers are slow


def spectral_groups(matches: Matches, count: int, settings: HsoSettings, one_to_one: bool) -> Groups:
    """Takes `count` groups one after another, each from the principal eigenvector of what the earlier ones left.

    Shortlisting anew each time keeps a backdrop from crowding out small objects. Unless `one_to_one`, a source
    feature may serve in several groups, as it must to find several instances of an object.
    """
    alive = matches.ratio.isfinite()
    label = torch.full_like(matches.source, -1)
    places = torch.arange(1, min(settings.shortlist, label.shape[1]) + 1, device=label.device).repeat(len(label), 1)
    source, target = _renumbered(matches.source), _renumbered(matches.target)
    poses, sizes = [], []
    for group in range(count):
        listed = torch.searchsorted(alive.cumsum(1), places)
        real, listed = listed < label.shape[1], listed.clamp(max=label.shape[1] - 1)
        seed, pose, middle = _seed(matches.pick(listed), real, settings)
        pose, members = _grown(matches, alive, pose, middle, settings)
        members = _first_of_each(source, _first_of_each(target, members))
        size = members.sum(1)
        label = torch.where(members, group, label)
        taken = _most(target, members.long()) > 0
        if one_to_one:
            taken |= _most(source, members.long()) > 0
        # A chance group gives up only its own matches, not their features.
        alive = alive & ~torch.where(size[:, None] >= settings.min_matches, taken, members)
        alive = alive.scatter(1, listed.gather(1, seed), False)
        plausible = (pose.turn.abs() > SCALES[0]) & (pose.turn.abs() < SCALES[1])
        poses.append(Pose(torch.where(plausible, pose.turn, 1)[:, None], pose.shift.nan_to_num()[:, None]))
        sizes.append(size * plausible)
    return Groups(Pose.cat(poses, 1), torch.stack(sizes, 1), label)


def _seed(short: Matches, real: Tensor, settings: HsoSettings) -> tuple[Tensor, Pose, Tensor]:
    """The match at the heart of the main cluster (B, 1), the pose that most others share with it, and its place."""
    affinity = consistency(short.start, short.end, short.turn, settings.tolerance, settings.slack)
    for places in (short.start, short.end):  # two matches of one point confirm nothing
        across = places.real + 1.618 * places.imag
        affinity *= (across[:, None] - across[..., None]).sign_().abs_()
    vector = real * (1.05 - short.ratio.clamp(max=1))
    for _ in range(POWER_STEPS):
        vector = F.normalize(vector * 0.1 + (vector[:, None] @ affinity)[:, 0] * real, dim=1)
    seed = vector.argmax(1, keepdim=True)
    heart = short.pick(seed)
    agreeing = affinity.take_along_dim(seed[..., None], 1)[:, 0] * vector
    partner = agreeing.topk(min(PARTNERS, real.shape[1])).indices
    spokes, reach = short.start - heart.start, short.end - heart.end
    turn = heart.turn
    if settings.consistency == "similarity":
        before, after, prior = spokes.gather(1, partner), reach.gather(1, partner), (2 * settings.tolerance) ** 2
        turn = torch.cat([turn, (before.conj() * after + prior * turn) / (square(before) + prior)], 1)
    fits = (1 - square(reach[:, None] - turn[..., None] * spokes[:, None]) / (2 * settings.tolerance) ** 2).relu()
    best = (fits * real[:, None]).sum(2).masked_fill(square(turn / heart.turn - 1) > FRAME_ERROR**2, -1).argmax(1, True)
    turn = turn.gather(1, best)[:, 0]
    return seed, Pose(turn, heart.end[:, 0] - turn * heart.start[:, 0]), heart.end[:, 0]


def _grown(matches: Matches, alive: Tensor, pose: Pose, middle: Tensor, settings: HsoSettings) -> tuple[Pose, Tensor]:
    """The pose refitted to all matches that agree with it, shortlisted or not, and which those are."""
    stiffness = 3 * settings.tolerance if settings.consistency == "similarity" else None
    usable = alive & (square(matches.turn - pose.turn[:, None]) < FRAME_ERROR**2 * square(pose.turn)[:, None])
    for bend in (3 * BEND, BEND, BEND):
        allowed = square(matches.end - middle[:, None]) * bend**2 + settings.tolerance**2
        weight = (1 - square(pose.apply(matches.start) - matches.end) / allowed).relu_() * usable
        pose = fit_pose(matches.start, matches.end, weight, pose.turn, stiffness)
        middle = mean_of(matches.end, weight)
    return pose, weight > 0


def _first_of_each(feature: Tensor, members: Tensor) -> Tensor:
    """Keeps the most distinctive member for each feature."""
    merit = torch.arange(feature.shape[1], 0, -1, device=feature.device)
    return members & (_most(feature, members * merit) == merit)


def _most(feature: Tensor, values: Tensor) -> Tensor:
    """For each match, the highest value among the matches of its feature."""
    return torch.zeros_like(values).scatter_reduce_(1, feature, values, "amax").gather(1, feature)


def _renumbered(feature: Tensor) -> Tensor:
    """The same features under numbers below the count of matches."""
    return torch.searchsorted(feature.sort(1).values, feature.contiguous())
