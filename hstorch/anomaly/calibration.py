"""One verdict from all checks, calibrated on good photos that were scored as if unseen.

Checks that look at the same thing in different ways are pooled: each is standardised, and their root mean square is one
more check, COMBINED. That and each other check get a limit. All limits have the same p-value, times the number of
checks behind each, and the chances that a good photo exceeds them add up to the wanted rate.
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
from hstorch.anomaly.tail import Tail
from hstorch.errors import LearningError
from hstorch.ops.constants import values_on
from hstorch.runtime.arrays import to_numpy, to_torch
from hstorch.settings.hso import HsoSettings

COMBINED = "combined"
# A pooled check counts from one deviation below its mean, and reaches 1 at 1.5 above it.
BELOW, ABOVE = 1.0, 1.5
ODD = 2.0  # times a limit, from which a training photo stands out

Scores = Mapping[str, Tensor]  # (P,) by check. A photo that can't be judged, or is known to be odd, has -1


@dataclass(frozen=True)
class Calibration:
    limits: dict[str, float]  # for COMBINED and each check that stands alone; at least 1
    pooled: dict[str, list[float]]  # each pooled check's mean and deviation
    runs: list[int]  # each photo's. A still photo is a run of its own
    promised_rate: float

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


def calibrate(
    scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings, runs: Sequence[int] | None = None
) -> Calibration:
    """The frames of one run are no independent trials, so each run counts once, by its highest scores."""
    good = _judged(scores)
    if good.sum() < 3:
        raise LearningError("calibration needs at least three good photos of this scene that can be judged")
    run, is_good, kept = np.array(runs or range(len(good))), to_numpy(good), _among(scores, good)
    pooled = _moments(kept, checks)
    names, table = _alone(kept, pooled)
    tail = Tail.fit(np.stack([table[run[is_good] == each].max(0) for each in np.unique(run[is_good])]))

    # Those that were left out may have been good, so they are the first alarms that the rate pays for.
    left_out, wanted = len(set(run[~is_good])), settings.false_alarm_rate
    ceilings = [next((check.ceiling() for check in checks if check.name == name), math.inf) for name in names]
    # A quiet check stays under 1 at next to no cost, and leaves its share of the rate to the others.
    shares = np.array([len(pooled) if name == COMBINED else 1 for name in names])
    chances = wanted * np.minimum(np.geomspace(1 / shares.sum(), 1, 128)[:, None] * shares, 1)
    options = tail.limit(chances, left_out).clip(1, ceilings)
    rates = tail.chance(options).sum(1)
    chosen = max(int((rates <= wanted + 1e-9).sum()) - 1, 0)
    limits = (settings.margin * options[chosen]).clip(1, ceilings)
    # A new run is as likely as any of these to be the oddest, whatever the tail says.
    promised = max(float(rates[chosen]), (left_out + 1) / (len(set(run)) + 1))
    return Calibration(dict(zip(names, limits.tolist(), strict=True)), pooled, run.tolist(), min(promised, 1.0))


def oddness(scores: Scores, checks: Sequence[Check[Any]], settings: HsoSettings) -> Tensor:
    """(P,) Over 1 for photos that can't be judged, or lie far above limits that `odd_share` of them can't move."""
    judged = _judged(scores)
    if not (spare := settings.odd_count(int(judged.sum()))):
        return torch.where(judged, 0, torch.inf)

    def winsorised(each: Scores) -> dict[str, Tensor]:
        return {name: score.clamp(max=score.topk(spare + 1).values[-1]) for name, score in each.items()}

    pooled = _moments(usual := winsorised(_among(scores, judged)), checks)
    names, table = _alone(scores, pooled)
    chance = max(HsoSettings.false_alarm_rate, 1 / (int(judged.sum()) + 1))  # or few photos would excuse anything
    limits = Tail.fit(_alone(usual, pooled)[1]).limit(np.array([chance]))
    # What training never showed, such as an absence, stands out whatever the others scored.
    ceilings = {check.name: check.ceiling() for check in checks if check.ceiling() < math.inf}
    bars = [ceilings.get(name, ODD * max(limit, 0.75)) for name, limit in zip(names, limits, strict=True)]
    return to_torch((table / bars).max(1), judged.device, torch.float32).masked_fill(~judged, torch.inf)


def without(scores: Scores, photos: Tensor) -> dict[str, Tensor]:
    """With some photos (P,) marked as left out."""
    return {name: score.masked_fill(photos, -1) for name, score in scores.items()}


def _judged(scores: Scores) -> Tensor:
    return torch.stack(list(scores.values())).amin(0) >= 0


def _among(scores: Scores, photos: Tensor) -> dict[str, Tensor]:
    return {name: score[photos] for name, score in scores.items()}


def _moments(scores: Scores, checks: Sequence[Check[Any]]) -> dict[str, list[float]]:
    return {
        check.name: [float(scores[check.name].mean()), max(float(scores[check.name].std()), check.least_spread)]
        for check in checks
        if check.least_spread is not None
    }


def _alone(scores: Scores, moments: Mapping[str, Sequence[float]]) -> tuple[list[str], NDArray[Any]]:
    """The checks that get a limit, and their scores (P, C)."""
    alone = {name: score for name, score in _pooled(scores, moments).items() if name not in moments}
    return list(alone), to_numpy(torch.stack(list(alone.values()), 1)).astype(float)


def _pooled(scores: Scores, moments: Mapping[str, Sequence[float]]) -> dict[str, Tensor]:
    if not moments:
        return dict(scores)
    table = torch.stack([scores[name] for name in moments], -1)
    mean, deviation = values_on(tuple(map(tuple, moments.values())), table.device, table.dtype).T
    standard = ((table - mean) / deviation + BELOW).relu() / (BELOW + ABOVE)
    combined = standard.square().mean(-1).sqrt()
    return dict(scores) | dict(zip(moments, standard.unbind(-1), strict=True)) | {COMBINED: combined}
