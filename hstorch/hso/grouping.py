"""Spectral matching, after Leordeanu and Hebert (section 4.2 of the hSO paper).

Each group depends on what the last one left, in many small steps, so this runs on the host, as compiled loops.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hstorch.hso.matching import Matches
from hstorch.ops.batch import Batch
from hstorch.ops.geometry import Pose
from hstorch.runtime.arrays import to_numpys, to_torch
from hstorch.runtime.compiled import compiled
from hstorch.runtime.threads import side_by_side
from hstorch.settings.hso import HsoSettings

POWER_STEPS = 6
PARTNERS = 12  # matches that are each tried with the seed, as a two-point fit
BEND = 0.015  # how far perspective takes a point from the similarity, by its distance from the group's middle
FRAME_ERROR = 0.5  # how far one keypoint's size and angle may be from its group's
SMALLEST, LARGEST = 0.2, 5.0  # scales
NEGLIGIBLE = 20.0  # squared deviations

Array = NDArray[Any]


@dataclass(frozen=True)
class Groups(Batch):
    """Sets of matches that move as one rigid thing."""

    pose: Pose  # (B, G)
    size: Tensor  # (B, G)
    label: Tensor  # (B, L) each match's group, or -1


class _Row(NamedTuple):
    """One row of Matches."""

    source: Array
    target: Array
    start: Array
    end: Array
    turn: Array
    ratio: Array


class _Method(NamedTuple):
    shortlist: int
    tolerance: float
    slack: float
    turns: bool  # whether a group may turn and grow
    min_matches: int
    one_to_one: bool


def spectral_groups(matches: Matches, count: int, settings: HsoSettings, one_to_one: bool) -> Groups:
    """Takes `count` groups one after another, each from the principal eigenvector of what the earlier ones left.

    Shortlisting anew each time keeps a backdrop from crowding out small objects. Unless `one_to_one`, a source
    feature may serve in several groups, as it must to find several instances of an object.
    """
    columns, turns = to_numpys(*(each.contiguous() for each in matches.values())), settings.consistency == "similarity"
    lengths = float(settings.tolerance), float(settings.slack)
    method = _Method(settings.shortlist, *lengths, turns, settings.min_matches, one_to_one)
    turn, shift = np.ones((len(matches), count), np.complex64), np.zeros((len(matches), count), np.complex64)
    size, label = np.zeros(turn.shape, np.int64), np.full_like(columns[0], -1)
    side_by_side(
        matches.ratio.device, _take_groups, map(_Row, *columns), [method] * len(size), turn, shift, size, label
    )
    found = [to_torch(each, matches.ratio.device) for each in (turn, shift, size, label)]
    return Groups(Pose(*found[:2]), *found[2:])


@compiled
def _take_groups(row: _Row, method: _Method, turns: Array, shifts: Array, sizes: Array, label: Array) -> None:
    """Fills the poses and sizes (G,) and the labels (L,)."""
    alive = np.isfinite(row.ratio)
    for group in range(len(sizes)):
        left = np.flatnonzero(alive)
        if not len(left):
            return
        seed, turn = _seed(row, left[: method.shortlist], method)
        turn, shifts[group], members = _grown(row, left, seed, turn, method)
        members = _first_of_each(row.source, _first_of_each(row.target, members))
        for match in members:
            label[match], alive[match] = group, False
        alive[seed] = False
        if len(members) >= method.min_matches:  # a chance group gives up only its own matches, not their features
            _take_features(row.target, members, alive)
            if method.one_to_one:
                _take_features(row.source, members, alive)
        if SMALLEST < abs(turn) < LARGEST:
            turns[group], sizes[group] = turn, len(members)


@compiled
def consistency(start: Array, end: Array, turn: Array, tolerance: float, slack: float) -> Array:
    """(K, K) How well each of two matches predicts where the other ends, from 0 to 1, by the worse of the two.

    One keypoint's size and angle are noisy, so the tolerance grows with distance by `slack`. Two matches of one point
    confirm nothing.
    """
    scores = np.zeros((len(start), len(start)), np.float32)
    for i in range(len(start)):
        for j in range(i):
            before, after = start[j] - start[i], end[j] - end[i]
            error = max(_square(after - turn[i] * before), _square(after - turn[j] * before))
            allowed = tolerance**2 + slack**2 * _square(after)
            if error < NEGLIGIBLE * allowed and before != 0 and after != 0:
                scores[i, j] = scores[j, i] = math.exp(-error / allowed)
    return scores


@compiled
def _seed(row: _Row, short: Array, method: _Method) -> tuple[int, complex]:
    """The match at the heart of the shortlist's main cluster, and the turn that most others share with it."""
    start, end = row.start[short], row.end[short]
    affinity = consistency(start, end, row.turn[short], method.tolerance, method.slack)
    vector = _principal(affinity, row.ratio[short])
    heart = int(vector.argmax())
    own, prior = complex(row.turn[short[heart]]), (2 * method.tolerance) ** 2
    best, most, agreeing, partner = own, -1.0, affinity[heart] * vector, heart
    for _ in range(1 + min(PARTNERS, len(short)) * method.turns):
        before, after = start[partner] - start[heart], end[partner] - end[heart]
        turn, fit = (before.conjugate() * after + prior * own) / (_square(before) + prior), 0.0
        for other in range(len(short)):
            fit += max(0.0, 1 - _square(end[other] - end[heart] - turn * (start[other] - start[heart])) / prior)
        if fit > most and _square(turn - own) <= FRAME_ERROR**2 * _square(own):
            best, most = turn, fit
        partner = int(agreeing.argmax())
        agreeing[partner] = -1
    return short[heart], best


@compiled
def _principal(affinity: Array, ratio: Array) -> Array:
    """(K,) By the power method, from the most distinctive matches. Its length is arbitrary."""
    vector, product = np.empty_like(ratio), np.empty_like(ratio)
    for i in range(len(ratio)):
        vector[i] = 1.05 - min(ratio[i], 1.0)
    for _ in range(POWER_STEPS):
        for i in range(len(ratio)):
            product[i] = 0.1 * vector[i]
        for i in range(len(ratio)):
            for j in range(len(ratio)):
                product[j] += vector[i] * affinity[i, j]
        vector, product = product, vector
    return vector


@compiled
def _grown(row: _Row, left: Array, seed: int, turn: complex, method: _Method) -> tuple[complex, complex, Array]:
    """The pose refitted to all matches that agree with it, shortlisted or not, and which those are."""
    usable = np.array([match for match in left if _square(row.turn[match] - turn) < FRAME_ERROR**2 * _square(turn)])
    start, end, weight = row.start[usable], row.end[usable], np.zeros(len(usable))
    here, there = complex(row.start[seed]), complex(row.end[seed])
    for bend in (3 * BEND, BEND, BEND):
        for i in range(len(usable)):
            reach = end[i] - there
            error = _square(turn * (start[i] - here) - reach)
            weight[i] = max(0.0, 1 - error / (_square(reach) * bend**2 + method.tolerance**2))
        if weight.any():
            turn, here, there = _fitted(start, end, weight, turn, method)
    return turn, there - turn * here, usable[np.flatnonzero(weight)]


@compiled
def _fitted(start: Array, end: Array, weight: Array, guess: complex, method: _Method) -> tuple[complex, ...]:
    """The least-squares similarity: its turn, and the middles of the starts and of the ends.

    The turn stays near `guess` until the points span more than a few tolerances.
    """
    total, here, there = weight.sum(), 0j, 0j
    for i in range(len(weight)):
        here += weight[i] / total * start[i]
        there += weight[i] / total * end[i]
    spread = (3 * method.tolerance) ** 2
    product = spread * guess
    for i in range(len(weight) * method.turns):
        spread += weight[i] * _square(start[i] - here)
        product += weight[i] * (start[i] - here).conjugate() * (end[i] - there)
    return product / spread, here, there


@compiled
def _first_of_each(feature: Array, members: Array) -> Array:
    """Keeps the most distinctive member for each feature."""
    seen, kept, count = np.zeros(feature.max() + 1, np.bool_), np.empty_like(members), 0
    for match in members:
        if not seen[feature[match]]:
            seen[feature[match]], kept[count], count = True, match, count + 1
    return kept[:count]


@compiled
def _take_features(feature: Array, members: Array, alive: Array) -> None:
    """Rules out every match that shares its feature with a member."""
    taken = np.zeros(feature.max() + 1, np.bool_)
    for match in members:
        taken[feature[match]] = True
    for match in range(len(alive)):
        alive[match] &= not taken[feature[match]]


@compiled
def _square(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag
