"""One verdict from all checks, calibrated on good photos that were scored as if unseen.

Checks that look at the same thing in different ways are pooled: each is standardised, and their root mean square is one
more check, COMBINED. That and each other check get a limit, so that a noisy one can't deafen the rest.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hstorch.anomaly.check import Check
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.errors import LearningError
from hstorch.ops.constants import values_on
from hstorch.runtime.arrays import to_numpy
from hstorch.settings.hso import HsoSettings

COMBINED = "combined"
# A pooled check counts from one deviation below its mean, and reaches 1 at 1.5 above it.
BELOW, ABOVE = 1.0, 1.5
ODD, SUSPECT = 2.0, 1.15  # anomaly scores of a training photo
LONE = 3.0  # for the only one that stands out: the oddest of some good photos often reaches 2, and shows what is normal
SUSPECT_ALONE = 1.8  # of one pooled check
ONE_VOICE = 4.0  # the most that one pooled check counts for there, since a single one may misfire on a good photo
LEAST_VARIATION = 0.2  # of a median score. The MAD of a few photos is often less by chance, which makes a good one odd
MAD_TO_DEVIATION = 1.4826  # for a normal distribution

Scores = Mapping[str, Tensor]  # (P,) by check. A photo that can't be judged, or is known to be odd, has -1


@dataclass(frozen=True)
class Calibration:
    limits: dict[str, float]  # for COMBINED and each check that stands alone; at least 1
    pooled: dict[str, list[float]]  # each pooled check's mean and deviation
    photos: int
    flagged: list[int]  # the photos that would be called anomalous by limits set without them
    runs: list[int] | None = None  # each photo's, where some are frames of a video

    @property
    def run_of(self) -> Sequence[int]:
        """For each photo. A still photo is a run of its own."""
        return self.runs or range(self.photos)

    @property
    def promised_rate(self) -> float:
        """A new run of good photos is as likely as any of these to be the oddest, so no lower rate can be promised."""
        return (len({self.run_of[photo] for photo in self.flagged}) + 1) / (len(set(self.run_of)) + 1)

    def scaled(self, scores: Scores) -> dict[str, Tensor]:
        """Each check's score and COMBINED, on the scale of the anomaly score."""
        pooled = _pooled(scores, self.pooled)
        table = torch.stack(list(pooled.values()), 1)
        limits = tuple(self.limits.get(name, self.limits.get(COMBINED, 1.0)) for name in pooled)
        return dict(zip(pooled, (table / values_on(limits, table.device, table.dtype)).unbind(1), strict=True))

    def level(self, name: str) -> float:
        """The score, in a check's own unit, that is scaled to 1."""
        if name not in self.pooled:
            return self.limits[name]
        mean, deviation = self.pooled[name]
        return mean + deviation * (self.limits[COMBINED] * (BELOW + ABOVE) - BELOW)


def odd_photos(scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings, suspects: bool = False) -> Tensor:
    """(P,) Those that can't be judged or lie far above the rest and, once faults have got in, the doubtful ones."""
    if faults_got_in(scores, checks, settings):
        return doubtful_photos(scores, checks, settings, suspects)
    by_others, combined, _ = _oddness(scores, checks, settings)
    return (by_others > ODD) | (combined > LONE)


def faults_got_in(scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings) -> bool:
    """Whether the pool finds more photos far above the rest than the wanted rate explains.

    Those that are unfit to be judged, such as masks, say nothing of whether faulty parts got in.
    """
    combined = _oddness(scores, checks, settings)[1]
    for name in scores.keys() & QUALITY_CHECKS:
        combined = combined * (scores[name] <= 1)
    return bool((combined > ODD).sum() > max(1, settings.false_alarm_rate * (len(combined) + 1) - 1))


def doubtful_photos(scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings, suspects: bool) -> Tensor:
    """(P,) Those that stand out, by a lower bar for the pool.

    With `suspects`, so do those that only one pooled check singles out: they should be no example, but may be good. The
    other checks have no lower bar, since a rare place or a hidden object is often normal.
    """
    by_others, combined, alone = _oddness(scores, checks, settings)
    return (by_others > ODD) | (combined > SUSPECT) | ((alone > SUSPECT_ALONE) & suspects)


def vouched_for(together: Scores, apart: Scores, check: Check[Any], settings: HsoSettings) -> Tensor:
    """(P,) Those that a pooled check finds normal `together` with some others, and far above the rest `apart`."""
    before, after = (_oddness({check.name: each[check.name]}, [check], settings)[2] for each in (together, apart))
    return (before <= SUSPECT) & (after > ODD)


def _oddness(scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings) -> tuple[Tensor, ...]:
    """(P,) Each photo's highest score outside the pool, COMBINED, and its highest in the pool, by robust statistics.

    The pool is standardised by median and MAD. Any other check has the limit that it would have without its highest
    `odd_share`.
    """
    judged = torch.stack(list(scores.values())).amin(0) >= 0
    oddness = torch.where(judged, 0.0, torch.inf)
    combined = alone = torch.zeros_like(oddness)
    if not (spare := settings.odd_count(int(judged.sum()))):
        return oddness, combined, alone
    robust, ceilings = {}, {check.name: check.ceiling() for check in checks}
    for check in checks:
        if check.least_spread is not None:
            own = scores[check.name][judged]
            median, deviation = float(own.median()), MAD_TO_DEVIATION * float((own - own.median()).abs().median())
            robust[check.name] = [median, max(deviation, LEAST_VARIATION * median, check.least_spread)]
    for name, score in _pooled(scores, robust, ONE_VOICE).items():
        if name in robust:
            alone = alone.maximum(score)
        elif name == COMBINED:
            combined = score
        else:
            limit = max(1.0, settings.margin * float(score[judged].topk(spare + 1).values[-1]))
            oddness = oddness.maximum((score / limit).masked_fill(score > ceilings[name], torch.inf))
    return oddness, combined, alone


def calibrate(
    scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings, runs: Sequence[int] | None = None
) -> Calibration:
    """Each limit lies a margin above the highest score of a good photo, once the wanted rate has paid for a few.

    The frames of one run are no independent trials, so they are left out and paid for together.
    """
    good = ~odd_photos(scores, checks, settings)
    if good.sum() < 3:
        raise LearningError("calibration needs at least three good photos of this scene that can be judged")
    pooled = {
        check.name: [
            float(scores[check.name][good].mean()),
            max(float(scores[check.name][good].std()), check.least_spread),
        ]
        for check in checks
        if check.least_spread is not None
    }
    alone = {name: score for name, score in _pooled(scores, pooled).items() if name not in pooled}
    table, ceilings = to_numpy(torch.stack(list(alone.values()), 1)), {check.name: check.ceiling() for check in checks}
    run, is_good = np.array(runs or range(len(table))), to_numpy(good)
    peaks = {each: table[is_good & (run == each)].max(0) for each in run[is_good].tolist()}

    def limits(some: set[int]) -> NDArray[Any]:
        highest = np.max([peaks[each] for each in some] or 0 * table[:1], 0).astype(float)
        return (settings.margin * highest).clip(1, [ceilings.get(name, math.inf) for name in alone])

    def tops(some: list[int]) -> list[int]:
        return sorted({some[row] for row in np.argmax([peaks[each] for each in some], 0)})

    kept, count = set(peaks), len(set(run))
    # The odd ones may have been good, so they are paid for first.
    for _ in range(math.floor(settings.false_alarm_rate * (count + 1)) - 1 - len(set(run[~is_good]))):
        kept.remove(min(tops(sorted(kept)), key=lambda each: limits(kept - {each}).prod()))
    flagged = [p for p in range(len(table)) if not is_good[p] or (table[p] > limits(kept - {run[p]})).any()]
    named = dict(zip(alone, limits(kept).tolist(), strict=True))
    return Calibration(named, pooled, len(table), flagged, run.tolist() if count < len(table) else None)


def _pooled(scores: Scores, moments: Mapping[str, Sequence[float]], most: float = math.inf) -> dict[str, Tensor]:
    if not moments:
        return dict(scores)
    table = torch.stack([scores[name] for name in moments], 1)
    mean, deviation = values_on(tuple(map(tuple, moments.values())), table.device, table.dtype).T
    standard = ((table - mean) / deviation + BELOW).relu() / (BELOW + ABOVE)
    combined = standard.clamp(max=most).square().mean(1).sqrt()
    return dict(scores) | dict(zip(moments, standard.unbind(1), strict=True)) | {COMBINED: combined}
