"""Divides the evidence against an object by its tolerance, and leaves the evidence elsewhere as it is."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from hstorch.anomaly.calibration import BELOW, Calibration
from hstorch.anomaly.check import MAP_SIDE, Evidence, Region
from hstorch.anomaly.quality import QUALITY_CHECKS
from hstorch.hso.localise.observation import Observation
from hstorch.runtime.arrays import lazily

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
            result[name] = _by_map(each, seen, tolerance, zeros.get(name, 0.0))
        elif name not in QUALITY_CHECKS:
            result[name] = _by_regions(each, factors)
    return result


def _by_map(evidence: Evidence, seen: Observation, tolerance: Tensor, zero: float) -> Evidence:
    """Scores follow the peak of the map. `zero` is a score that is scaled to 0."""
    assert evidence.map is not None
    before = (evidence.map - zero).clamp(min=TINY)
    after = before / tolerance
    gain, maps = after.amax((1, 2)) / before.amax((1, 2)), lazily(torch.stack([before, after], 1))
    strictest = lazily(tolerance.amin((1, 2)))

    def regions(row: int, least: float) -> Iterator[Region]:
        for region in evidence.regions(row, least * min(float(strictest()[row]), 1)):
            box = zip(region.box or (0, 0, 1, 1), [*seen.extents[row]] * 2, strict=True)
            x1, y1, x2, y2 = (min(max(int(value / side * MAP_SIDE), 0), MAP_SIDE - 1) for value, side in box)
            old, new = maps()[row, :, y1 : y2 + 1, x1 : x2 + 1].max((1, 2))
            yield replace(region, score=region.score * float(new / old))

    heat = torch.where(evidence.map > zero, zero + after, evidence.map)
    return Evidence(zero + (evidence.score - zero) * gain, regions, heat)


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
