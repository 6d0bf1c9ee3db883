"""Divides the evidence against an object by its tolerance, and leaves the evidence elsewhere as it is."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from hstorch.anomaly.calibration import BELOW, Calibration
from hstorch.anomaly.check import Evidence, Region
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.hso.localise.observation import Observation

TINY = 1e-6


def tolerated(
    evidence: Mapping[str, Evidence], seen: Observation, factors: list[float], calibration: Calibration
) -> dict[str, Evidence]:
    """`factors` has each object's tolerance."""
    tolerance = seen.confidence.new_tensor([*factors, 1.0])[seen.owners]
    zeros = {name: mean - BELOW * deviation for name, (mean, deviation) in calibration.pooled.items()}
    result = dict(evidence)
    for name, each in evidence.items():
        if each.map is not None:
            result[name] = _by_map(each, tolerance, zeros.get(name, 0.0))
        elif name not in QUALITY_CHECKS:
            result[name] = _by_regions(each, factors)
    return result


def _by_map(evidence: Evidence, tolerance: Tensor, zero: float) -> Evidence:
    """Scores follow the peak of the map. `zero` is a score that is scaled to 0."""
    assert evidence.map is not None
    before = (evidence.map - zero).clamp(min=TINY)
    after = before / tolerance
    gain, heat = after.amax((1, 2)) / before.amax((1, 2)), torch.where(evidence.map > zero, zero + after, evidence.map)
    return replace(evidence, score=zero + (evidence.score - zero) * gain, map=heat)


def _by_regions(evidence: Evidence, factors: list[float]) -> Evidence:
    def divided(row: int) -> list[Region]:
        found = evidence.regions(row, 0.0)
        return [replace(each, score=each.score / factors[each.objects[0]]) if each.objects else each for each in found]

    def score(row: int, whole: float) -> float:
        """What no region accounts for stays."""
        explained = max((each.score for each in evidence.regions(row, 0.0)), default=0.0) >= 0.999 * whole
        return max([each.score for each in divided(row)] + [0.0 if explained else whole])

    scores = [score(row, whole) for row, whole in enumerate(evidence.score.tolist())]
    return Evidence(evidence.score.new_tensor(scores), lambda row, _: divided(row))
