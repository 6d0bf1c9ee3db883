"""Where a symbol keeps turning up around a rule's parts: mean shift, then a test of each mode against chance.

This is many small problems of uneven size, which suits compiled loops better than padded tensors.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from hstorch.steiner.dag import Floats, Ints

MAX_SEEDS = 32
SHIFT_STEPS = 4
FIT_STEPS = 5
PRIOR_MEMBERS = 3.0  # how many members the bandwidth counts for in a covariance
MAX_PROBABILITY = 0.95


class Limits(NamedTuple):
    bandwidth: float
    min_sigma: float
    max_sigma: float
    min_members: int
    significance: float


class Mode(NamedTuple):
    evidence: float  # log-likelihood over chance, summed over the parts
    probability: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float


@njit(cache=True, nogil=True)
def find_modes(bounds: Ints, parts: Ints, offset: Floats, part: Ints, density: Floats, limits: Limits) -> Floats:
    """(modes, 8) A row for each mode: its group, then the fields of Mode.

    Group g is the samples `bounds[g]:bounds[g + 1]`, all of one symbol and sorted by the part that they lie around,
    out of `parts[g]` parts of one rule. `density` is the background's at each sample.
    """
    rows = np.empty((len(part) // limits.min_members, 8))
    count = 0
    for group in range(len(parts)):
        own = slice(bounds[group], bounds[group + 1])
        if own.stop - own.start < limits.min_members:
            continue
        at, owner, chance = offset[own], part[own], density[own]
        while len(owner) >= limits.min_members:
            x, y = _mean_shift(at, 1.5 * limits.bandwidth)
            mode, ratio = _fit(at, owner, chance, parts[group], x, y, limits)
            member = _members(owner, ratio, mode.probability)
            if member.sum() < limits.min_members or mode.evidence < limits.significance:
                break
            rows[count, 0] = group
            for column, value in enumerate(mode):
                rows[count, 1 + column] = value
            count += 1
            rest = ratio == 0  # a second mode on the same spot would count a texture's repeats as evidence
            at, owner, chance = at[rest], owner[rest], chance[rest]
    return rows[:count]


@njit(cache=True, nogil=True)
def _mean_shift(at: Floats, radius: float) -> tuple[float, float]:
    """The mode reached from the most crowded seed, under a flat kernel."""
    most, x, y = 0, 0.0, 0.0
    for seed in range(0, len(at), 1 + len(at) // MAX_SEEDS):
        count, mean_x, mean_y = _window(at, at[seed, 0], at[seed, 1], radius)
        if count > most:
            most, x, y = count, mean_x, mean_y
    for _ in range(SHIFT_STEPS):
        _, x, y = _window(at, x, y, radius)
    return x, y


@njit(cache=True, nogil=True)
def _window(at: Floats, x: float, y: float, radius: float) -> tuple[int, float, float]:
    count, sum_x, sum_y = 0, 0.0, 0.0
    for i in range(len(at)):
        if (at[i, 0] - x) ** 2 + (at[i, 1] - y) ** 2 <= radius**2:
            count, sum_x, sum_y = count + 1, sum_x + at[i, 0], sum_y + at[i, 1]
    return count, sum_x / count, sum_y / count


@njit(cache=True, nogil=True)
def _fit(
    at: Floats, owner: Ints, chance: Floats, parts: int, x: float, y: float, limits: Limits
) -> tuple[Mode, Floats]:
    """EM for one child among clutter. Also returns each sample's density under the child, over the background's."""
    prior = limits.bandwidth**2
    mode = Mode(0.0, min(0.5, 0.5 * len(at) / parts), x, y, prior, 0.0, prior)
    ratio = np.empty(len(at))
    for step in range(FIT_STEPS + 1):
        _, p, x, y, xx, xy, yy = mode
        determinant = xx * yy - xy**2
        for i in range(len(at)):
            dx, dy = at[i, 0] - x, at[i, 1] - y
            distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinant
            ratio[i] = math.exp(-distance / 2) / (2 * math.pi * determinant**0.5 * chance[i]) if distance < 9 else 0.0

        evidence, start = parts * math.log1p(-p), 0
        mass = sum_x = sum_y = sum_xx = sum_xy = sum_yy = 0.0
        while start < len(at):
            stop, odds = start, 1.0
            while stop < len(at) and owner[stop] == owner[start]:
                odds, stop = odds + ratio[stop] * p / (1 - p), stop + 1
            if odds > 1:
                evidence += math.log(odds)
                for i in range(start, stop):
                    weight, dx, dy = ratio[i] * p / (1 - p) / odds, at[i, 0] - x, at[i, 1] - y
                    mass, sum_x, sum_y = mass + weight, sum_x + weight * dx, sum_y + weight * dy
                    sum_xx, sum_xy, sum_yy = sum_xx + weight * dx**2, sum_xy + weight * dx * dy, sum_yy + weight * dy**2
            start = stop
        if step == FIT_STEPS or mass < 1:
            break
        dx, dy, weight = sum_x / mass, sum_y / mass, mass + PRIOR_MEMBERS
        xx, xy, yy = _clip_covariance(
            (sum_xx - mass * dx**2 + PRIOR_MEMBERS * prior) / weight,
            (sum_xy - mass * dx * dy) / weight,
            (sum_yy - mass * dy**2 + PRIOR_MEMBERS * prior) / weight,
            limits,
        )
        mode = Mode(0.0, min(mass / (parts + 1), MAX_PROBABILITY), x + dx, y + dy, xx, xy, yy)
    return Mode(evidence, mode.probability, mode.x, mode.y, mode.xx, mode.xy, mode.yy), ratio


@njit(cache=True, nogil=True)
def _clip_covariance(xx: float, xy: float, yy: float, limits: Limits) -> tuple[float, float, float]:
    """Holds the deviation along both principal axes within its limits."""
    middle, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    major = min(max(middle + spread, limits.min_sigma**2), limits.max_sigma**2)
    minor = min(max(middle - spread, limits.min_sigma**2), limits.max_sigma**2)
    shrink = (major - minor) / (2 * spread) if spread > 0 else 0.0
    return (major + minor) / 2 + shrink * (xx - middle), shrink * xy, (major + minor) / 2 + shrink * (yy - middle)


@njit(cache=True, nogil=True)
def _members(owner: Ints, ratio: Floats, probability: float) -> np.ndarray:
    """Each part's likeliest sample, if a parse would put it in the slot."""
    member = np.zeros(len(owner), np.bool_)
    best = 0
    for i in range(len(owner)):
        if owner[i] != owner[best] or ratio[i] > ratio[best]:
            best = i
        if i + 1 == len(owner) or owner[i + 1] != owner[i]:
            member[best] = ratio[best] * probability > 1 - probability
    return member
