"""Where a symbol keeps turning up around a rule's parts: mean shift, then a test of each mode against chance.

This is many small problems of uneven size, which suits compiled loops better than padded tensors.
"""

import math
from typing import NamedTuple

import numpy as np

from hstorch.runtime.compiled import compiled
from hstorch.steiner.dag import Floats, Ints

MAX_SEEDS = 32
SHIFT_STEPS = 4
FIT_STEPS = 5
PRIOR_MEMBERS = 3.0  # how many members the bandwidth counts for in a covariance
MAX_PROBABILITY = 0.95
REACH = 3.2  # deviations, beyond which a sample is left for another mode

Place = tuple[float, float, float]


class Limits(NamedTuple):
    bandwidth: float
    min_sigma: float
    max_sigma: float
    size_sigma: float
    min_members: int
    max_copies: int
    significance: float


class Mode(NamedTuple):
    evidence: float  # log-likelihood over chance, summed over the parts
    probability: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float
    size: float
    size_variance: float


@compiled
def find_modes(
    bounds: Ints, parts: Ints, sized: Ints, offset: Floats, part: Ints, density: Floats, limits: Limits
) -> Floats:
    """(modes, 10) A row for each mode: its group, then the fields of Mode.

    Group g is the samples `bounds[g]:bounds[g + 1]`, all of one symbol and sorted by the part that they lie around,
    out of `parts[g]` parts of one rule. An `offset` is x, y and log size, which is 0 unless `sized[g]`. `density`
    is the background's at each sample.
    """
    rows = np.empty((len(part) // limits.min_members, 10))
    count = 0
    for group in range(len(parts)):
        own = slice(bounds[group], bounds[group + 1])
        if own.stop - own.start < limits.min_members:
            continue
        at, owner, chance = offset[own], part[own], density[own]
        for _ in range(limits.max_copies):
            if len(owner) < limits.min_members:
                break
            mode, ratio = _fit(at, owner, chance, parts[group], sized[group], _mean_shift(at, limits), limits)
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


@compiled
def _mean_shift(at: Floats, limits: Limits) -> Place:
    """The mode reached from the most crowded seed, under a flat kernel."""
    most, best = 0, (0.0, 0.0, 0.0)
    for seed in range(0, len(at), 1 + len(at) // MAX_SEEDS):
        count, mean = _window(at, (at[seed, 0], at[seed, 1], at[seed, 2]), limits)
        if count > most:
            most, best = count, mean
    for _ in range(SHIFT_STEPS):
        best = _window(at, best, limits)[1]
    return best


@compiled
def _window(at: Floats, centre: Place, limits: Limits) -> tuple[int, Place]:
    x, y, size = centre
    stretch = limits.bandwidth / limits.size_sigma
    count, sum_x, sum_y, sum_size = 0, 0.0, 0.0, 0.0
    for i in range(len(at)):
        if (at[i, 0] - x) ** 2 + (at[i, 1] - y) ** 2 + (stretch * (at[i, 2] - size)) ** 2 <= 3 * limits.bandwidth**2:
            count, sum_x, sum_y, sum_size = count + 1, sum_x + at[i, 0], sum_y + at[i, 1], sum_size + at[i, 2]
    return count, (sum_x / count, sum_y / count, sum_size / count)


@compiled
def _fit(
    at: Floats, owner: Ints, chance: Floats, parts: int, sized: int, start: Place, limits: Limits
) -> tuple[Mode, Floats]:
    """EM for one child among clutter. Also returns each sample's density under the child, over the background's."""
    prior, size_prior = limits.bandwidth**2, limits.size_sigma**2
    mode = Mode(0.0, min(0.5, 0.5 * len(at) / parts), start[0], start[1], prior, 0.0, prior, start[2], size_prior)
    ratio, sums = np.empty(len(at)), np.empty(8)
    for step in range(FIT_STEPS + 1):
        _, p, x, y, xx, xy, yy, size, size_variance = mode
        determinant = xx * yy - xy**2
        height = 1 / (math.tau * determinant**0.5 * ((math.tau * size_variance) ** 0.5 if sized else 1.0))
        for i in range(len(at)):
            dx, dy = at[i, 0] - x, at[i, 1] - y
            distance = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / determinant + (
                at[i, 2] - size
            ) ** 2 / size_variance
            ratio[i] = height * math.exp(-distance / 2) / chance[i] if distance < REACH**2 else 0.0

        evidence = parts * math.log1p(-p) + _weighted_sums(at, owner, ratio, mode, sums)
        mass = sums[0]
        if step == FIT_STEPS or mass < 1:
            break
        dx, dy, dsize, weight = sums[1] / mass, sums[2] / mass, sums[3] / mass, mass + PRIOR_MEMBERS
        xx, xy, yy = _clip_covariance(
            (sums[4] - mass * dx**2 + PRIOR_MEMBERS * prior) / weight,
            (sums[5] - mass * dx * dy) / weight,
            (sums[6] - mass * dy**2 + PRIOR_MEMBERS * prior) / weight,
            limits,
        )
        size_variance = min((sums[7] - mass * dsize**2 + PRIOR_MEMBERS * size_prior) / weight, 2 * size_prior)
        p = min(mass / (parts + 1), MAX_PROBABILITY)
        mode = Mode(0.0, p, x + dx, y + dy, xx, xy, yy, size + dsize, max(size_variance, size_prior / 2))
    return Mode(evidence, p, x, y, xx, xy, yy, size, size_variance), ratio


@compiled
def _weighted_sums(at: Floats, owner: Ints, ratio: Floats, mode: Mode, sums: Floats) -> float:
    """Fills `sums` with the moments about the mode of each part's likely child. Returns the parts' log odds."""
    sums[:], log_odds, start = 0.0, 0.0, 0
    prior_odds = mode.probability / (1 - mode.probability)
    while start < len(at):
        stop, odds = start, 1.0
        while stop < len(at) and owner[stop] == owner[start]:
            odds, stop = odds + ratio[stop] * prior_odds, stop + 1
        if odds > 1:
            log_odds += math.log(odds)
            for i in range(start, stop):
                dx, dy, dsize = at[i, 0] - mode.x, at[i, 1] - mode.y, at[i, 2] - mode.size
                for column, term in enumerate((1.0, dx, dy, dsize, dx**2, dx * dy, dy**2, dsize**2)):
                    sums[column] += ratio[i] * prior_odds / odds * term
        start = stop
    return log_odds


@compiled
def _clip_covariance(xx: float, xy: float, yy: float, limits: Limits) -> tuple[float, float, float]:
    """Holds the deviation along both principal axes within its limits."""
    middle, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    major = min(max(middle + spread, limits.min_sigma**2), limits.max_sigma**2)
    minor = min(max(middle - spread, limits.min_sigma**2), limits.max_sigma**2)
    shrink = (major - minor) / (2 * spread) if spread > 0 else 0.0
    return (major + minor) / 2 + shrink * (xx - middle), shrink * xy, (major + minor) / 2 + shrink * (yy - middle)


@compiled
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
